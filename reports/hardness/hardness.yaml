# Plain BC should succeed in at most half of its rollouts on the generated data.
datasets: [can-mixed, square-mixed]
episodes: 50
methods:
  BC: {preset: bc}
