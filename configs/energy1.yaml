# Test energy 1 of Rezende and Mohamed (2015): a ring with two peaks.
# log Z is 1.877502, so that minus the ELBO is the KL divergence of the fit.
loss:
  kind: elbo
  parameters:
    - {name: x}
    - {name: y}
  log_density:
    - "-((sqrt(x^2 + y^2) - 2) / 0.4)^2 / 2"
    - "logaddexp(-((x - 2) / 0.6)^2 / 2, -((x + 2) / 0.6)^2 / 2)"
