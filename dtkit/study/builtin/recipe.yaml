# The default recipe with one part changed a row, on human demonstrations, in under half of its usual steps.
datasets: [robomimic/square-ph]
seeds: [10]
episodes: 150
curve_episodes: 15
config: {steps: 6000}

methods:
  Default: {sweep: true}
  No time warping: {time_warp: false, sweep: true}
  The raw return: {condition: return, sweep: true}
  No observation noise: {observation_noise: 0}
  No ranks: {use_ranks: false}
  GMM head: {head: gmm}
  One action at a time: {chunk: 1}
  Context of 10: {context: 10}
  Context of 20: {context: 20}
