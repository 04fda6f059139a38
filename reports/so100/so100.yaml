# docs/results.md says where the recordings and their environment come from. Seeds below 10 were used in tuning.
datasets: [runs/data/so100.hdf5]
task: so100:make
seeds: [10, 11, 12]
episodes: 200
curve_episodes: 15
methods:
  Default: {sweep: true}
  Operator 0: {quality: operator 0}
  Operator 1: {quality: operator 1}
  Operator 2: {quality: operator 2}
  BC: {<<: &brief {score_episodes: 50}, preset: bc}
  No quantile network: {<<: *brief, condition: pace}
  No running sums: {<<: *brief, use_sums: false}
  Pauses kept: {drop_pauses: false, score_episodes: 25}
views:
  Scores:
    dataset: runs/data/so100.hdf5
    methods: [Default, Operator 0, Operator 1, Operator 2, BC, No quantile network, No running sums, Pauses kept]
  Steering: {dataset: runs/data/so100.hdf5, methods: [Default], kind: sweep}
