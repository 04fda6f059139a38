# The generated data at a fifth of its size, and the files that scripts/keyboard_operators.py records.
datasets: [lift-mixed, can-mixed, runs/data/lift-keyboard.hdf5, runs/data/can-keyboard.hdf5]
scale: 0.2
seeds: [7, 8, 9]
methods:
  Default:
