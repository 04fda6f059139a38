datasets: [can-mixed]
seeds: [10, 11, 12]
methods:
  Default:
