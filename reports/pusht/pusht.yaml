# The files come from scripts/prepare_human_data.py. Tuning used seeds below 10.
datasets: [runs/data/pusht-90.hdf5, runs/data/pusht-116.hdf5]
seeds: [10, 11, 12]
episodes: 200
methods:
  Default: {datasets: runs/data/pusht-90.hdf5}
  Default on the other episodes: {datasets: runs/data/pusht-116.hdf5, seeds: 10}
