datasets: [lift-mixed]
seeds: [4, 5, 6]  # 0 to 3 were used in tuning
methods:
  Default: {sweep: true}
  Filtered BC: {preset: filtered-bc}
  Proficient BC: {preset: filtered-bc, quality: proficient}
  Proficient BC at 3,000 steps: {preset: filtered-bc, quality: proficient, steps: 3000}
views:
  Scores: &all {dataset: lift-mixed, methods: [Default, Filtered BC, Proficient BC, "Proficient BC at 3,000 steps"]}
  In pairs: {<<: *all, kind: paired}
  Steering: {<<: *all, kind: sweep}
