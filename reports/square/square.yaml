# The file comes from scripts/prepare_human_data.py. Seeds below 10 were used in tuning.
datasets: [runs/data/square-human.hdf5]
seeds: [10, 11, 12]
curve_episodes: 50
methods:
  Default: {sweep: true}
  BC: {preset: bc}
views:
  Scores: &all {dataset: runs/data/square-human.hdf5, methods: [Default, BC]}
  In pairs: {<<: *all, kind: paired}
  Steering: {<<: *all, kind: sweep}
