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
  No ranks: {<<: *brief, use_ranks: false}
  No observation noise: {<<: *brief, observation_noise: 0}
  # The paper's comparison, with its method at the width of `paper-quick`.
  Filtered BC: {<<: *brief, preset: filtered-bc}
  DT-3: {preset: paper-small, width: 96, steps: 20000, score_episodes: 25, temperatures: [0.5]}
views:
  Scores:
    dataset: runs/data/so100.hdf5
    methods: [Default, Operator 0, Operator 1, Operator 2, BC, No quantile network, No running sums, Pauses kept,
              No ranks, No observation noise]
  The paper's comparison:
    dataset: runs/data/so100.hdf5
    methods: [Default, BC, Filtered BC, DT-3, DT-3 at temperature 0.5]
  Steering: {dataset: runs/data/so100.hdf5, methods: [Default], kind: sweep}
