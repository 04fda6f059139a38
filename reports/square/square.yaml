datasets: [square-mixed]
seeds: [4, 5, 6]  # 0 to 3 were used in tuning
methods:
  Default:
  Filtered BC: {preset: filtered-bc}
  Proficient BC: {preset: filtered-bc, quality: proficient}
views:
  Square: &square {dataset: square-mixed, methods: [Default, Filtered BC, Proficient BC]}
  Square in pairs: {<<: *square, kind: paired}
