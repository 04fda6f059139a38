# The file comes from scripts/prepare_human_data.py.
extends: recipe
datasets: [runs/data/square-human.hdf5]
views:
  One change a row:
    dataset: runs/data/square-human.hdf5
    methods:
      [Default, No time warping, The raw return, No observation noise, No ranks, GMM head, One action at a time,
       Context of 10, Context of 20]
  Steering:
    kind: sweep
    dataset: runs/data/square-human.hdf5
    methods: [Default, No time warping, The raw return]
