data: {file: table.csv, columns: [dose, level]}
model: {kind: realnvp, layers: 2, hidden: [4]}
loss: {kind: likelihood}
train: {batch_size: 16, log_every: 500, validate_every: 500, patience: 0}
checkpoint: {keep: 1, every: 100}
