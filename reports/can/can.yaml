datasets: [can-mixed]
seeds: [7, 8, 9]  # 0 to 6 were used in tuning
methods:
  Default: {sweep: true}
  Filtered BC: {preset: filtered-bc}
  Proficient BC: {preset: filtered-bc, quality: proficient, steps: 16000}  # the default's steps on all the data
  Proficient BC at 6,000 steps: {preset: filtered-bc, quality: proficient, steps: 6000}
  Even draws: &even {steps: 6000, ranked: false, steady: false, weight_decay: 0.5, pace_noise: 0.1}
  Ranked draws: &ranked {<<: *even, ranked: true}
  Steady draws: &steady {<<: *ranked, steady: true}
  Less weight decay: &lighter {<<: *steady, weight_decay: 0.15}
  Less pace noise: {<<: *lighter, pace_noise: 0.05}
  Default without the return: {use_return: false, ranked: true, steady: true, weight_decay: 0.15}
views:
  Scores: &all
    dataset: can-mixed
    methods: [Default, Filtered BC, Proficient BC, "Proficient BC at 6,000 steps", Default without the return]
  In pairs: {<<: *all, kind: paired}
  Steering: {<<: *all, kind: sweep}
  One change a row:
    dataset: can-mixed
    methods: [Even draws, Ranked draws, Steady draws, Less weight decay, Less pace noise, Default]
