checkpoint:
  every: 1000
  interval: 1m0s
  keep: 1
data:
  drop_bad_rows: false
  file: /srv/project/table.csv
loss:
  annealing: 0
  kind: elbo
  log_density:
    - normal(mu, 0, 5) + exponential(sigma, 1)
    - normal(dose, mu, sigma)
  parameters:
    - name: mu
    - lower: 0
      name: sigma
  sticking_the_landing: true
model:
  bins: 3
  hidden:
    - 4
  kind: nsf
  layers: 2
  mixing: auto
optimizer:
  average: 0.98
  beta1: 0.9
  beta2: 0.999
  clip_norm: 2
  epsilon: 1e-08
  kind: adam
  learning_rate: 0.004
  schedule: cosine
  warmup: 100
precision: float64
seed: 1
train:
  batch_size: 16
  log_every: 4
  patience: 20
  steps: 24
  time_limit: 1ns
  validate_every: 4
