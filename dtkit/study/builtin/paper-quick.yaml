# The paper's claims, each put to a test that two cores can afford. `paper` has its tables at full size.
# Its method is unchanged, but the width is 96 in place of 200, and there are half as many steps.
extends: paper
datasets: [lift-mixed, can-mixed, robomimic/square-ph]
seeds: [10, 11, 12]
episodes: 100
curve_episodes: 20
horizon: 500
config: {steps: 50000, width: 96}

methods:
  DT-3: &dt3 {<<: &lift {preset: paper-small, datasets: lift-mixed}, sweep: true, temperatures: [0.5]}
  DT-3 on Can: {<<: *dt3, datasets: can-mixed, seeds: 10}
  Naive BC:
    <<: *lift
    context: 1
    head: gaussian
    use_return: false
    use_action: false
    temperatures: [0.5]
  DT-3, Gaussian: {<<: *lift, head: gaussian, temperatures: [0.5]}
  DT-3, smaller: {<<: *lift, layers: 2, width: 36}  # by the ratio of the paper's two widths
  # These two are compared by their loss alone.
  DT-3, brief: &brief {<<: *lift, steps: 1000, score_episodes: 5}
  DT-10, brief: {<<: *brief, context: 10}
  PH, state + action + return:
    &ph {preset: paper-small, datasets: [can-mixed, robomimic/square-ph], quality: proficient, context: 1,
         steps: 6000, score_episodes: 50}
  PH, state: {<<: *ph, use_return: false, use_action: false}

claims:
  1. Dense return misranks quality, and Equation 1 mends it:
    - {dataset: lift-mixed, measure: dense return, more: machine, less: proficient, paper: MG has the highest and PH the lowest}
    - {dataset: lift-mixed, measure: bonus return, more: proficient, less: machine, paper: It clearly separates them}
  2. DT beats plain BC on mixed data:
    - {dataset: lift-mixed, measure: success, more: DT-3, less: Naive BC, paper: 92% against 35%}
  3. On proficient data alone, action and return inputs hurt:
    - &inputs
      dataset: can-mixed
      measure: success
      more: PH, state
      less: PH, state + action + return
      paper: BC has 99% on Can, and DT less (Figure 4)
    - {<<: *inputs, dataset: robomimic/square-ph, paper: Not tried on Square}
  4. Longer context lowers the loss:
    - {dataset: lift-mixed, measure: loss, more: "DT-3, brief", less: "DT-10, brief", paper: "Lower at 10 than at 3, on Can (Figure 5)"}
  5. GMM beats Gaussian:
    - {dataset: lift-mixed, measure: success, more: DT-3, less: "DT-3, Gaussian", paper: 92% against 85%}
  6. The larger model beats the smaller:
    - {dataset: lift-mixed, measure: success, more: DT-3, less: "DT-3, smaller", paper: "81% against 65%, on Can"}
  7. Achieved return follows the target, and falls short at low ones:
    - &sweep
      dataset: lift-mixed
      method: DT-3
      measure: return
      more: highest target
      less: lowest target
      paper: It rises with the target, on Can (Figure 6)
    - {<<: *sweep, measure: shortfall, more: lowest target, less: zero, paper: Well short at 360 to 400}
    - {<<: *sweep, measure: shortfall, more: lowest target, less: highest target, paper: Closer at high targets}

views:
  Lift:
    dataset: lift-mixed
    methods:
      DT-3: [92, 428]
      DT-3 at temperature 0.5:
      Naive BC: [35, 189]
      Naive BC at temperature 0.5:
      DT-3, Gaussian: [85, 403]
      DT-3, Gaussian at temperature 0.5:
      DT-3, smaller:
  Can: {dataset: can-mixed, methods: {DT-3 on Can: [65, 292], DT-3 on Can at temperature 0.5: }}
  Inputs on Can's proficient episodes: &ph-view
    dataset: can-mixed
    methods: ["PH, state", "PH, state + action + return"]
  Inputs on human Square: {<<: *ph-view, dataset: robomimic/square-ph}
  Loss by context: {kind: loss, dataset: lift-mixed, methods: ["DT-3, brief", "DT-10, brief"]}
  Targets: {kind: sweep, dataset: lift-mixed, methods: [DT-3]}
  Targets on Can: {kind: sweep, dataset: can-mixed, methods: [DT-3 on Can]}
