# The default recipe with one part changed a row, on human demonstrations. Seeds below 10 were used in tuning.
datasets: [robomimic/square-ph]
seeds: [10, 11, 12]
episodes: 200
curve_episodes: 30

methods:
  Default: {sweep: true}
  BC: {preset: bc}
  No quantile network: {condition: pace, sweep: true}
  No progress weights: {prefer_progress: false}
  No time warping: {time_warp: false, sweep: true}
  No goal poses: {use_offsets: false}
  No frame: {use_rotations: false}
  No mirror: {mirror: false}
  No ranks: {use_ranks: false}
  No observation noise: {observation_noise: 0}
