# The files come from scripts/prepare_human_data.py. Tuning used seeds below 20, and the first file alone.
datasets: [runs/data/pusht-90.hdf5, runs/data/pusht-116.hdf5]
seeds: [20, 21, 22]
episodes: 200
methods:
  Default: {datasets: runs/data/pusht-90.hdf5}
  No mirror: {datasets: runs/data/pusht-90.hdf5, mirror: false, seeds: 20}
  Default on the other episodes: {datasets: runs/data/pusht-116.hdf5, seeds: 20}
