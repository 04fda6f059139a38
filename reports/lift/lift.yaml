datasets: [lift-mixed]
seeds: [3, 4, 5]  # 0 to 2 were used in tuning
config: {steps: 3000}  # half the default
methods:
  Default: {sweep: true}
  Filtered BC: {preset: filtered-bc}
  Proficient BC: {preset: filtered-bc, quality: proficient}
views:
  Scores: &all {dataset: lift-mixed, methods: [Default, Filtered BC, Proficient BC]}
  In pairs: {<<: *all, kind: paired}
  Steering: {<<: *all, kind: sweep}
