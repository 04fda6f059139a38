# The file comes from scripts/collect_medium.py.
datasets: runs/data/hopper-medium.hdf5
seeds: [10, 11, 12]
episodes: 50
methods:
  Reinformer: {model: ideas:Reinformer}
  Default: {}
