# The files come from scripts/prepare_human_data.py. Tuning used seeds below 26, and the first file alone.
datasets: [runs/data/pusht-90.hdf5, runs/data/pusht-116.hdf5]
seeds: [26, 27, 28]
episodes: 200
methods:
  Default:
  BC: {<<: &ninety {datasets: runs/data/pusht-90.hdf5}, preset: bc}
  No quantile network: {<<: *ninety, condition: pace}
  No frame: {<<: *ninety, use_rotations: false}
  No mirror: {<<: *ninety, mirror: false}
  No ranks: {<<: *ninety, use_ranks: false}
  No observation noise: {<<: *ninety, observation_noise: 0}
views:
  Scores: &all
    dataset: runs/data/pusht-90.hdf5
    methods: [Default, BC, No quantile network, No frame, No mirror, No ranks, No observation noise]
  In pairs: {<<: *all, kind: paired}
  The other episodes: {dataset: runs/data/pusht-116.hdf5, methods: [Default]}
