datasets: [square-mixed]
seeds: [3, 4, 5]  # 0 and 2 were used in tuning
methods:
  Default:
  Filtered BC: {preset: filtered-bc, seeds: [3]}
  Proficient BC: {preset: filtered-bc, quality: proficient, seeds: [3]}
views:
  Square: &square {dataset: square-mixed, methods: [Default, Filtered BC, Proficient BC]}
  Square in pairs: {<<: *square, kind: paired}
