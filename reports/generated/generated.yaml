datasets: [lift-mixed, can-mixed]
scale: 0.333333
seeds: [10, 11, 12]
episodes: 200
curve_episodes: 15
methods:
  Default: {sweep: true}
views:
  Lift: &lift {dataset: lift-mixed, methods: [Default]}
  Steering Lift: {<<: *lift, kind: sweep}
  Can: &can {<<: *lift, dataset: can-mixed}
  Steering Can: {<<: *can, kind: sweep}
