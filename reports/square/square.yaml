datasets: [square-mixed]
seeds: [4, 5, 6]  # 0 to 3 were used in tuning
methods:
  Default: {sweep: true}
  Filtered BC: {preset: filtered-bc}
  Proficient BC: {preset: filtered-bc, quality: proficient}
  Proficient BC at 6,000 steps: {preset: filtered-bc, quality: proficient, steps: 6000}
  Even draws: &even {ranked: false, steady: false, weight_decay: 0.5, pace_noise: 0.1}
  Ranked draws: &ranked {<<: *even, ranked: true}
  Steady draws: &steady {<<: *ranked, steady: true}
  Less weight decay: {<<: *steady, weight_decay: 0.15}
views:
  Scores: &all {dataset: square-mixed, methods: [Default, Filtered BC, Proficient BC, "Proficient BC at 6,000 steps"]}
  In pairs: {<<: *all, kind: paired}
  Steering: {<<: *all, kind: sweep}
  One change a row:
    dataset: square-mixed
    methods: [Even draws, Ranked draws, Steady draws, Less weight decay, Default]
