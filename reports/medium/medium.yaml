# The files that scripts/collect_medium.py records. `original` is cut to fit a CPU: its own budget is 100,000 steps of 64.
datasets: [runs/data/hopper-medium.hdf5, runs/data/walker2d-medium.hdf5]
methods:
  Original: {preset: original, steps: 3000, batch: 16, learning_rate: 1e-3}
  Default:
  BC: {preset: bc}
  Filtered BC: {preset: filtered-bc}
