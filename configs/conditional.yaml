# The density of some columns given others.
# Afterwards: sinkflow sample RUN -n 10 --given species=reed --given light=0.8
data:
  file: plants.csv          # simulated measurements
  columns: [height, mass]
  given: [species, light]   # text and numbers alike
  bounds:
    - {name: mass, lower: 0}
loss:
  kind: likelihood
