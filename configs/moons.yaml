# Two half-moons, learned by a flow with the Sinkhorn loss.
# The run leaves fit.png, which shows draws beside the data.
data:
  generator: moons      # or file: your.csv
model:
  kind: nsf             # a spline flow; realnvp, maf and others work too
  layers: 3
  hidden: [32, 32]
  bins: 16
loss:
  kind: sinkhorn
  cost: euclidean       # sharper on thin shapes than the squared distance
optimizer:
  learning_rate: 0.01
train:
  steps: 3000
  batch_size: 256
  validate_every: 500
