datasets: [square-mixed]
seeds: [0, 1, 2]
methods:
  Default:
  Filtered BC: {preset: filtered-bc}
  Proficient BC: {preset: filtered-bc, quality: proficient}
views:
  Square: &square {dataset: square-mixed, methods: [Default, Filtered BC, Proficient BC]}
  Square in pairs: {<<: *square, kind: paired}
