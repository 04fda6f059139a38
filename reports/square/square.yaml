# The file comes from scripts/prepare_human_data.py.
extends: recipe
datasets: [runs/data/square-human.hdf5]
views:
  Scores: &all
    dataset: runs/data/square-human.hdf5
    methods: [Default, BC, No quantile network, No goal poses, No frame, No mirror]
  In pairs: {<<: *all, kind: paired}
  Steering: {<<: *all, kind: sweep, methods: [Default, No time warping]}
