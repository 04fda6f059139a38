# The paper's DT-3 as its preset has it, but for size and steps.
datasets: [lift-mixed]
seeds: [10]
horizon: 500
curve_episodes: 20
methods:
  DT-3: {preset: paper-small, width: 96, steps: 50000, evaluations: 10}
views:
  Score: &dt3 {dataset: lift-mixed, methods: [DT-3]}
  Over training: {<<: *dt3, kind: training}
