checkpoint:
  every: 100
  interval: 1m0s
  keep: 1
data:
  columns:
    - dose
    - level
  drop_bad_rows: false
  file: /srv/project/table.csv
  split_seed: 0
  validation: 0.1
loss:
  kind: likelihood
model:
  hidden:
    - 4
  kind: realnvp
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
  log_every: 500
  patience: 0
  steps: 3000
  time_limit: 0s
  validate_every: 500
