# Ten points move onto ten others, differentiating through every Sinkhorn iteration.
# The run leaves points.csv, and paths.png, which shows the way each point took.
data:
  file: points_target.csv
model:
  kind: points
  start: points_start.csv
loss:
  kind: sinkhorn
  value: transport            # the cost of the plan, without its entropy
  gradient: unrolled          # the true gradient of the 200 iterations
  max_relative_epsilon: 0.01
  iterations: 200
optimizer: {kind: adam, learning_rate: 0.1, schedule: constant}
train: {steps: 100, log_every: 1}
