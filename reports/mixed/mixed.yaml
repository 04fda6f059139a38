# The file comes from scripts/prepare_human_data.py. Seeds below 10 were used in tuning.
datasets: [runs/data/square-mixed.hdf5]
seeds: [10, 11, 12]
methods:
  Default:
  BC on the human episodes: {preset: bc, quality: human}
  Filtered BC: {preset: filtered-bc, seeds: 10}
  BC: {preset: bc, seeds: 10}
views:
  Scores: &all {dataset: runs/data/square-mixed.hdf5, methods: [Default, BC on the human episodes, Filtered BC, BC]}
  In pairs: {<<: *all, kind: paired}
