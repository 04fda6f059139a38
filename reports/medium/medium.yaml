# The files that scripts/collect_medium.py records. `original` is cut to fit a CPU: its own budget is 100,000 steps of 64.
datasets: [runs/data/hopper-medium.hdf5, runs/data/walker2d-medium.hdf5]
seeds: [0, 1]
methods:
  Original: {preset: original, steps: 3000, batch: 16, learning_rate: 1e-3, seeds: [0]}
  Default: {seeds: [0]}
  BC: {preset: bc, seeds: [0]}
  Filtered BC: {preset: filtered-bc, seeds: [0]}
  Default at the best return: {target_percentile: 100, seeds: [1]}  # chosen on seed 0's policy
