# The posterior of a hierarchical model: coaching effects in eight schools (Rubin, 1981).
data:
  file: eight_schools.csv     # y is each school's estimate, and sigma its standard error
loss:
  kind: elbo
  parameters:
    - {name: mu}              # the mean effect
    - {name: tau, lower: 0}   # how much schools differ
    - {name: eta, size: 8}    # each school's standardised deviation
  log_density:                # each term is summed over its elements, and the terms are added
    - "normal(mu, 0, 5) + half_cauchy(tau, 5)"
    - "normal(eta, 0, 1)"
    - "normal(y, mu + tau*eta, sigma)"
