# Ten points move onto ten others, with the transport plan as the gradient.
# The run leaves points.csv, and paths.png, which shows the way each point took.
data:
  file: points_target.csv
model:
  kind: points
  start: points_start.csv
loss:
  kind: sinkhorn
  value: transport            # the cost of the plan, without its entropy
  gradient: plan              # quick, but not the true gradient of this value
  max_relative_epsilon: 0.01
  iterations: 200
optimizer: {kind: adam, learning_rate: 0.1, schedule: constant}
train: {steps: 100, log_every: 1}
