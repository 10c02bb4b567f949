checkpoint:
  every: 1000
  interval: 1m0s
  keep: 1
data:
  columns:
    - a
    - b
  drop_bad_rows: false
  file: /srv/project/repeated.csv
  split_seed: 0
  validation: 0.2
loss:
  kind: likelihood
model:
  bins: 3
  hidden:
    - 4
  kind: nsf_ar
  layers: 1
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
