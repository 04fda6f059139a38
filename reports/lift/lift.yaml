datasets: [lift-mixed]
seeds: [4, 5, 6]  # 0 to 3 were used in tuning
methods:
  Default: {sweep: true}
  Filtered BC: {preset: filtered-bc}
  Proficient BC: {preset: filtered-bc, quality: proficient}
views:
  Scores: &all {dataset: lift-mixed, methods: [Default, Filtered BC, Proficient BC]}
  In pairs: {<<: *all, kind: paired}
  Steering: {<<: *all, kind: sweep}
