width: 32
optimizer: {learning_rate: 0.01}
