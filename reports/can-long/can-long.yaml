# The closest pair of can.yaml, over four times the episodes.
datasets: [can-mixed]
seeds: [4, 5, 6]
episodes: 400
methods:
  Default:
  Proficient BC: {preset: filtered-bc, quality: proficient}
views:
  In pairs: {dataset: can-mixed, methods: [Default, Proficient BC], kind: paired}
