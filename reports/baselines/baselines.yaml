# The default against the two baselines that matter, with the same chunks and budget.
datasets: [lift-mixed, can-mixed]
seeds: [0, 1, 2]
methods:
  Default: {sweep: true}
  Filtered BC: {preset: filtered-bc}
  Proficient BC: {preset: filtered-bc, quality: proficient}
views:
  Lift: &lift {dataset: lift-mixed, methods: [Default, Filtered BC, Proficient BC]}
  Lift in pairs: {<<: *lift, kind: paired}
  Steering Lift: {<<: *lift, kind: sweep}
  Can: &can {<<: *lift, dataset: can-mixed}
  Can in pairs: {<<: *can, kind: paired}
  Steering Can: {<<: *can, kind: sweep}
