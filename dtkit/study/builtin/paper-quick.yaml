# The paper's claims, each put to a test that two cores can afford. `paper` has its tables at full size.
extends: paper
datasets: [lift-mixed, can-mixed, robomimic/square-ph]
scale: 0.333333
seeds: [10, 11, 12]
episodes: 50
curve_episodes: 10
horizon: 250
config: {steps: 8000, width: 64}

methods:
  DT-3: {<<: &lift {preset: paper-small, datasets: lift-mixed}, sweep: true}
  Naive BC: {<<: *lift, context: 1, head: gaussian, use_return: false, use_action: false}
  DT-3, Gaussian: {<<: *lift, head: gaussian}
  DT-3, larger: {<<: *lift, layers: 4, width: 128}
  # A loss needs less training than a success rate does.
  DT-3, brief: {<<: *lift, steps: 1000}
  DT-10, brief: {<<: *lift, steps: 1000, context: 10}
  PH, state: &ph {preset: paper-small, datasets: can-mixed, quality: proficient, context: 1, use_return: false, use_action: false}
  PH, state + action + return: {<<: *ph, use_return: true, use_action: true}

views: {}
claims: {}
