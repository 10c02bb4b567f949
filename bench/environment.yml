name: sinkflow-peers
channels: [conda-forge]
dependencies:
  - python=3.12
  - pot=0.9.6
  - ott-jax=0.6
  - zuko=1.6
  - flowjax=19
  - numpyro
  - pytorch-cpu
  - pandas
