datasets: [hopper-mixed, walker2d-mixed]
seeds: [10]
curve_episodes: 10
methods:
  Default: {sweep: true}
views:
  Hopper: &hopper {dataset: hopper-mixed, methods: [Default]}
  Steering Hopper: {<<: *hopper, kind: sweep}
  Walker2d: &walker {<<: *hopper, dataset: walker2d-mixed}
  Steering Walker2d: {<<: *walker, kind: sweep}
