# Every table and figure of Chandler, Grigsby and Tehrani, "Decision Transformer for Robot Imitation Learning".
datasets: [lift-mixed, can-mixed]
rewards: [bonus]
seeds: [0, 1, 2]
episodes: 100
horizon: 500
config: {steps: 100000}

methods:
  # The paper's small model, which it uses on Lift.
  Naive BC:
    &bc {datasets: [lift-mixed], preset: paper-small, context: 1, head: gaussian, use_return: false, use_action: false}
  BC + action: {<<: *bc, head: gmm, use_action: true}
  BC, PH only: {<<: *bc, quality: proficient}
  DT-1, PH only: {datasets: [lift-mixed], preset: paper-small, context: 1, quality: proficient}
  DT-1: {datasets: [lift-mixed], preset: paper-small, context: 1}
  DT-3: {preset: paper-small, context: 3}
  DT-10: {preset: paper-small, context: 10}
  DT-20: {preset: paper-small, context: 20}
  DT-3, Gaussian: {datasets: [lift-mixed], preset: paper-small, context: 3, head: gaussian}
  DT-10, Gaussian: {datasets: [lift-mixed], preset: paper-small, context: 10, head: gaussian}
  DT-20, Gaussian: {datasets: [lift-mixed], preset: paper-small, context: 20, head: gaussian}

  # Its large model, which it uses on Can.
  DT-1, large: &large {datasets: [can-mixed], preset: paper-large, context: 1}
  DT-3, large: {<<: *large, context: 3, sweep: true}
  DT-10, large: {<<: *large, context: 10}
  DT-20, large: {<<: *large, context: 20}
  DT-3, large, Gaussian: {<<: *large, context: 3, head: gaussian}
  Naive BC, large: {<<: *large, head: gaussian, use_return: false, use_action: false, sweep: true}
  BC + action, large: {<<: *large, use_return: false}
  Return-conditioned BC, large: {<<: *large, use_action: false, sweep: true}

  # Figure 4: inputs hidden one at a time, on Can's best data.
  PH, state + action + return: &ph {<<: *large, preset: paper-small, quality: proficient, evaluations: 10}
  PH, state + action: {<<: *ph, use_return: false}
  PH, state + return: {<<: *ph, use_action: false}
  PH, state: {<<: *ph, use_return: false, use_action: false}
  DT-1, PH only, large: {<<: *ph, preset: paper-large}
  BC, PH only, large: {<<: *ph, preset: paper-large, head: gaussian, use_return: false, use_action: false}

  # Not in the paper.
  Filtered BC: {preset: filtered-bc}
  BC-RNN: {preset: bc-rnn}
  Default: {preset: default, sweep: true}

# After a method come the paper's success (%) and return, on robomimic's data.
views:
  Table I, Lift:
    dataset: lift-mixed
    methods:
      Naive BC: [35, 189]
      BC + action: [20, 113]
      BC, PH only:
      DT-1, PH only: [100, 463]
      DT-1: [85, 397]
      DT-3: [92, 428]
      DT-10: [92, 433]
      DT-20: [94, 421]
      Filtered BC:
      BC-RNN:
      Default:
  Table II, Can:
    dataset: can-mixed
    methods:
      BC, PH only, large: [99, 396]
      Naive BC, large: [14, 72]
      BC + action, large: [15, 74]
      DT-1, PH only, large:
      DT-1, large:
      DT-3, large: [81, 362]
      DT-10, large: [76, 337]
      DT-20, large: [63, 286]
      Filtered BC:
      BC-RNN:
      Default:
  Table III, network size on Can:
    dataset: can-mixed
    methods:
      DT-3, large: [81, 362]
      DT-10, large: [76, 337]
      DT-20, large: [63, 286]
      DT-3: [65, 292]
      DT-10: [57, 262]
      DT-20: [61, 278]
      DT-3, large, Gaussian: [66, 204]
  Table IV, GMM against Gaussian on Lift:
    dataset: lift-mixed
    methods:
      DT-3: [92, 428]
      DT-10: [92, 433]
      DT-20: [94, 421]
      DT-3, Gaussian: [85, 403]
      DT-10, Gaussian: [86, 406]
      DT-20, Gaussian: [81, 386]
  Figure 4, inputs on Can's proficient episodes:
    kind: training
    dataset: can-mixed
    methods:
      - PH, state
      - PH, state + action
      - PH, state + return
      - PH, state + action + return
      - BC, PH only, large
      - DT-1, PH only, large
  Figure 5, loss by context on Can:
    kind: loss
    dataset: can-mixed
    methods: ["DT-3, large", "DT-10, large", "DT-20, large"]
  Figure 6, target sweeps on Can:
    kind: sweep
    dataset: can-mixed
    methods: ["Naive BC, large", "Return-conditioned BC, large", "DT-3, large", Default]
