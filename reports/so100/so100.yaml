# docs/results.md says where the recordings and their environment come from. Seeds below 10 were used in tuning.
datasets: [runs/data/so100.hdf5]
task: so100:make
seeds: [10, 11, 12]
episodes: 200
curve_episodes: 30
methods:
  Default: {sweep: true}
  Operator 0: {quality: operator 0}
  Operator 1: {quality: operator 1}
  Operator 2: {quality: operator 2}
  Pauses kept: {drop_pauses: false, score_episodes: 50}
  No running sums: {use_sums: false, score_episodes: 50}
  BC: {preset: bc, score_episodes: 50}
views:
  Scores:
    dataset: runs/data/so100.hdf5
    methods: [Default, Operator 0, Operator 1, Operator 2, Pauses kept, No running sums, BC]
  Steering: {dataset: runs/data/so100.hdf5, methods: [Default], kind: sweep}
