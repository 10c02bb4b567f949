# Test energy 4 of Rezende and Mohamed (2015): a wave that forks.
# The first term is an addition, without which the mass is infinite.
# log Z is 2.243342, so that minus the ELBO is the KL divergence of the fit.
loss:
  kind: elbo
  parameters:
    - {name: x}
    - {name: y}
  log_density:
    - "-(x / 2)^2 / 2"
    - "logaddexp(-((y - sin(pi*x/2)) / 0.4)^2 / 2, -((y - sin(pi*x/2) + 3*sigmoid((x - 1) / 0.3)) / 0.35)^2 / 2)"
