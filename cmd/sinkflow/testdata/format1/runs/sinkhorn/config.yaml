checkpoint:
  every: 1000
  interval: 1m0s
  keep: 1
data:
  columns:
    - dose
    - level
  drop_bad_rows: false
  file: /srv/project/table.csv
  split_seed: 0
  validation: 0.2
loss:
  cost: squared_euclidean
  kind: sinkhorn
  max_iterations: 10000
  relative_epsilon: 0.05
  tolerance: 0.001
  value: divergence
model:
  bins: 3
  hidden:
    - 4
  kind: nsf
  layers: 2
  mixing: auto
optimizer:
  average: 0
  beta1: 0.9
  beta2: 0.999
  clip_norm: 10
  epsilon: 1e-08
  kind: adam
  learning_rate: 0.005
  schedule: cosine
  warmup: 0
precision: float32
seed: 1
train:
  batch_size: 16
  log_every: 4
  patience: 20
  steps: 24
  time_limit: 1ns
  validate_every: 8
