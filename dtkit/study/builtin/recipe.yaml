# The default recipe with one part changed a row, on human demonstrations. Seeds below 13 were used in tuning.
datasets: [robomimic/square-ph]
seeds: [13, 14, 15]
episodes: 200
curve_episodes: 30

methods:
  Default: {sweep: true}
  BC: {preset: bc}
  No quantile network: {condition: pace}
  No time warping: {time_warp: false, sweep: true, score_episodes: 30}
  No goal poses: {use_offsets: false}
  No frame: {use_rotations: false}
  No mirror: {mirror: false}
