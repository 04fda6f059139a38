# Plain BC should succeed in at most half of its rollouts on the generated data.
datasets: [can-mixed, square-mixed]
config: {steps: 6000}
episodes: 50
methods:
  BC: {preset: bc}
