# The files come from scripts/prepare_human_data.py. Seeds below 13 were used in tuning.
datasets: [runs/data/square-50.hdf5, runs/data/square-mixed.hdf5]
seeds: [13, 14, 15]
episodes: 200
methods:
  Default:
  No mirror: {<<: &fifty {datasets: runs/data/square-50.hdf5}, mirror: false}
  No ranks: {<<: *fifty, use_ranks: false}
  No observation noise: {<<: *fifty, observation_noise: 0}
  No emphasis: {<<: &mixed {datasets: runs/data/square-mixed.hdf5}, emphasis: 0}
  No preference for smoothness: {<<: *mixed, prefer_smooth: false}
  Filtered BC: {<<: *mixed, preset: filtered-bc}
views:
  The first 50 episodes: &few
    dataset: runs/data/square-50.hdf5
    methods: [Default, No mirror, No ranks, No observation noise]
  Those in pairs: {<<: *few, kind: paired}
  With a learner's: &all
    dataset: runs/data/square-mixed.hdf5
    methods: [Default, No emphasis, No preference for smoothness, Filtered BC]
  In pairs: {<<: *all, kind: paired}
