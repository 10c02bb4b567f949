checkpoint:
  every: 1000
  interval: 1m0s
  keep: 1
data:
  bounds:
    - lower: 0
      name: fraction
      upper: 1
    - lower: 0
      name: count
  columns:
    - level
    - fraction
    - count
  drop_bad_rows: false
  file: /srv/project/table.csv
  given:
    - group
    - dose
  split_seed: 0
  validation: 0.1
loss:
  kind: likelihood
model:
  bins: 3
  hidden:
    - 6
  kind: nsf_ar
  layers: 2
  mixing: auto
optimizer:
  average: 0.99
  beta1: 0.9
  beta2: 0.999
  clip_norm: 10
  epsilon: 1e-08
  kind: adamw
  learning_rate: 0.004
  schedule: cosine
  warmup: 0
  weight_decay: 0.3
precision: float32
seed: 1
train:
  batch_size: 16
  log_every: 4
  patience: 30
  steps: 24
  time_limit: 1ns
  validate_every: 4
