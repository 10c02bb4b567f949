# Test energy 3 of Rezende and Mohamed (2015): a wave that splits and joins.
# The first term is an addition, without which the mass is infinite.
# log Z is 2.174349, so that minus the ELBO is the KL divergence of the fit.
loss:
  kind: elbo
  parameters:
    - {name: x}
    - {name: y}
  log_density:
    - "-(x / 2)^2 / 2"
    - "logaddexp(-((y - sin(pi*x/2)) / 0.35)^2 / 2, -((y - sin(pi*x/2) + 3*exp(-((x - 1) / 0.6)^2 / 2)) / 0.35)^2 / 2)"
