# The joint density of a table's columns, by maximum likelihood.
# Afterwards, `sinkflow score` rates new rows and `sinkflow sample` draws them.
data:
  file: plants.csv                  # simulated measurements
  columns: [height, mass, shoots]   # leave this out for every numeric column
  bounds:                           # draws stay within these
    - {name: mass, lower: 0}
    - {name: shoots, lower: 0}      # whole numbers are noticed, and drawn as such
loss:
  kind: likelihood
