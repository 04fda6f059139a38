# From the paper's recipe to dtkit's default on Lift, one change a row, at one small size and budget.
datasets: [lift-mixed]
scale: 0.333333
seeds: [0, 1, 2]
episodes: 50
config: {steps: 3000, batch: 128, width: 64, layers: 2}

methods:
  The paper's DT-3: &paper {preset: paper-small}
  No previous action: &blind {<<: *paper, use_action: false}
  Context of 1: &short {<<: *blind, context: 1}
  Chunks of 8: &chunks {<<: *short, chunk: 8, execute: 4}
  Faster optimiser: &faster {<<: *chunks, learning_rate: 2e-3, decay: true, clip: 1, dropout: 0, min_deviation: 0.05}
  Emphasis on successes: &emphasis {<<: *faster, emphasis: 0.75}
  Pace input: &pace {<<: *emphasis, use_pace: true, pace_noise: 0.1}
  Weight decay: &decayed {<<: *pace, weight_decay: 0.5}
  Rotation features: &turned {<<: *decayed, use_rotations: true}
  Target at the 99th percentile: &higher {<<: *turned, target_percentile: 99}
  Reachable pace and guidance: {<<: *higher, reachable: true, guidance: 1}
