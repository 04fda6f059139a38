datasets: [hopper-mixed, walker2d-mixed]
curve_episodes: 20
methods:
  Default: {sweep: true}
  BC: {preset: bc}
views:
  Hopper: &hopper {dataset: hopper-mixed, methods: [Default, BC]}
  Steering Hopper: {<<: *hopper, kind: sweep}
  Walker2d: &walker {<<: *hopper, dataset: walker2d-mixed}
  Steering Walker2d: {<<: *walker, kind: sweep}
