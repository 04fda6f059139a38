# Plain BC should succeed in at most half of its rollouts on the generated data.
datasets: [lift-mixed, can-mixed, square-mixed]
config: {steps: 6000}
methods:
  BC: {preset: bc}
