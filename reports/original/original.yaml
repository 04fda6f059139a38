# The poster's model, for a tenth of its steps. The files come from scripts/collect_medium.py.
datasets: [runs/data/hopper-medium.hdf5, runs/data/walker2d-medium.hdf5]
seeds: [10]
episodes: 50
methods:
  Original DT: {preset: original, steps: 10000}
