package elbo

const InitialInverseTemperature = initialInverseTemperature
