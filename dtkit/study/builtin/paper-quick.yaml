# The rows of `paper`, small enough for two cores. The paper's recipe needs far more than this budget.
extends: paper
seeds: [0]
scale: 0.333333
episodes: 25
curve_episodes: 5
config: {steps: 1000, batch: 64}
presets:
  paper-small: {width: 48}
  paper-large: {width: 80}
  bc-rnn: {width: 96}
