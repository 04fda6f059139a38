# The files come from scripts/collect_medium.py. Tuning used seed 0.
datasets: [runs/data/hopper-medium.hdf5, runs/data/walker2d-medium.hdf5]
seeds: [10, 11]
curve_episodes: 15
methods:
  Practised: {rounds: 5, sweep: true}
  Offline: {}
