"""The generated arm datasets, which mirror the make-up of the paper's "All".

Scripted operators stand in for people. The machine episodes come from the checkpoints of SAC, as robomimic's do.
"""

from dataclasses import replace

import numpy as np

from dtkit.data.dataset import Dataset
from dtkit.data.rollouts import Actor, episode_seeds, roll_out
from dtkit.demos.checkpoints import Weights, read_checkpoints
from dtkit.demos.operators import Operator, Style
from dtkit.records.episodes import Episode, Rows, Running
from dtkit.tasks.spec import Spec

# Episodes of each quality. robomimic calls the first PH, and the other three MH.
OPERATED = {"proficient": 200, "better": 100, "okay": 100, "worse": 100}
OPERATOR_STEPS = 500
# As in robomimic's MG.
EPISODES_A_CHECKPOINT = 300
MACHINE_STEPS = 150

STYLES = {
    "proficient": Style(speed=0.85, clearance=0.06, aim=0.002, pause=0.5, lag=0.3, drift=0.04),
    "better": Style(speed=0.6, clearance=0.07, aim=0.004, pause=2, lag=0.4, drift=0.06),
    "okay": Style(speed=0.45, clearance=0.08, aim=0.007, pause=4, lag=0.5, drift=0.07),
    "worse": Style(speed=0.33, clearance=0.09, aim=0.011, pause=7, lag=0.5, drift=0.08),
}


def sample_style(operator: type[Operator], quality: str, rng: np.random.Generator) -> Style:
    style = STYLES[quality]
    speed = style.speed * rng.uniform(0.8, 1.2) + operator.haste
    clearance = style.clearance * rng.uniform(0.8, 1.3)
    return replace(style, speed=speed, clearance=clearance, aim=style.aim * operator.care)


def operate(operator: type[Operator], quality: str, seeds: range) -> list[Episode]:
    def actor_for(batch: slice) -> Actor:
        rngs = [np.random.default_rng([seed, 1]) for seed in seeds[batch]]
        operators = [operator(sample_style(operator, quality, rng), rng) for rng in rngs]

        def act(running: Running) -> Rows:
            pairs = zip(running.slots, running.observations, strict=True)
            return np.array([operators[slot](observation) for slot, observation in pairs])

        return act

    label = f"Recording {quality} {operator.task.name} episodes"
    return roll_out(Spec(operator.task), actor_for, seeds, horizon=OPERATOR_STEPS, label=label)


def play(spec: Spec, checkpoints: list[Weights], seeds: range) -> list[Episode]:
    """The checkpoints take turns, an episode each. They sample their actions, as they did while learning."""
    checkpoints = [{name: tensor.astype(float) for name, tensor in weights.items()} for weights in checkpoints]

    def actor_for(batch: slice) -> Actor:
        rngs = [np.random.default_rng([seed, 1]) for seed in seeds[batch]]
        turns = [checkpoints[index % len(checkpoints)] for index in range(len(seeds))[batch]]

        def act(running: Running) -> Rows:
            pairs = zip(running.slots, running.observations, strict=True)
            return np.array([sac_action(turns[slot], observation, rngs[slot]) for slot, observation in pairs])

        return act

    label = f"Recording machine {spec} episodes"
    return roll_out(spec, actor_for, seeds, horizon=MACHINE_STEPS, to_horizon=True, label=label)


def sac_action(weights: Weights, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A sample of SAC's squashed Gaussian."""
    hidden = (observation - weights["mean"]) / weights["scale"]
    for layer in "01":
        hidden = np.maximum(weights[f"weight{layer}"] @ hidden + weights[f"bias{layer}"], 0)
    mean, log_deviation = (weights["weight2"] @ hidden + weights["bias2"]).reshape(2, -1)
    deviation = np.exp(log_deviation.clip(-20, 2))
    return np.tanh(mean + deviation * rng.standard_normal(len(mean))).astype(np.float32)


def record(operator: type[Operator], scale: float) -> Dataset:
    """A smaller scale gives the first episodes of each quality."""
    spec = Spec(operator.task)
    checkpoints = list(read_checkpoints(operator.task.name).values())
    counts = OPERATED | {"machine": EPISODES_A_CHECKPOINT * len(checkpoints)}
    episodes = []
    for index, (quality, count) in enumerate(counts.items()):
        seeds = episode_seeds("generation", index, max(1, round(count * scale)))
        recorded = play(spec, checkpoints, seeds) if quality == "machine" else operate(operator, quality, seeds)
        episodes += [replace(episode, quality=quality, masks=(quality,)) for episode in recorded]
    return Dataset(episodes, spec)
