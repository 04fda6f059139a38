"""Training, from a dataset to a run folder."""

import copy
import hashlib
import math
import time
import uuid
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dtkit.data.dataset import Dataset, relabel
from dtkit.data.rewards import Dense, Named, SuccessBonus, describe_rule, name_of
from dtkit.errors import DtkitError, check_count
from dtkit.experiments import runs
from dtkit.experiments.evaluation import score
from dtkit.experiments.stepper import Stepper
from dtkit.files import PathLike, cache_folder, digest
from dtkit.learn.config import Config
from dtkit.learn.draws import episode_worth, step_chances
from dtkit.learn.features import Shape
from dtkit.learn.model import DecisionTransformer
from dtkit.learn.own import OwnModel
from dtkit.learn.policy import Policy
from dtkit.learn.windows import Recording
from dtkit.machine import versions
from dtkit.progress import progress_bar
from dtkit.sim.rollout import episode_seeds
from dtkit.sim.sensing import QUATERNIONS

LOGS = 50  # times that a run reports its loss
SECONDS_BETWEEN_CHECKPOINTS = 5
HELD_OUT_WINDOWS = 1024
MAX_CHOICES = 10_000


def shape_of(data: Dataset) -> Shape:
    first, spec = data[0], data.spec
    discrete = first.actions.ndim == 1
    actions = 1 + max(int(episode.actions.max()) for episode in data) if discrete else first.actions.shape[1]
    if actions > MAX_CHOICES:
        raise DtkitError(f"The actions have {actions} choices or parts; the limit is {MAX_CHOICES}.")
    horizon = max(0 if spec.engine == "none" else spec.horizon, *map(len, data))
    observations = first.observations.shape[1]
    quaternions = QUATERNIONS.get((spec.env, observations), ())
    return Shape(observations, actions, discrete, horizon, data.has_success, quaternions)


def prepare(data: Dataset, model: DecisionTransformer, device: torch.device) -> tuple[Recording, Recording | None]:
    """Split off whole episodes, since neighbouring steps are nearly the same, and fit the input statistics."""
    config, worth = model.config, episode_worth(data, model.config)
    order = np.random.default_rng(0).permutation(np.flatnonzero((worth > 0) | (config.episodes == "all")))
    held, kept = np.split(order, [int(config.holdout * len(order))])

    def recording(part: np.ndarray) -> Recording:
        weights = step_chances(data[part], worth[part], config)
        return Recording(data[part], weights, model.features.shape.choices, device)

    training = recording(kept)
    model.to(device).features.fit(training, data[kept])
    return training, recording(held) if len(held) else None


@torch.no_grad()
def _held_out_loss(model: DecisionTransformer, held: Recording) -> float:
    quantiles = torch.linspace(0, 1, HELD_OUT_WINDOWS + 2, dtype=torch.float64, device=held.actions.device)[1:-1]
    return float(model.eval().loss(held.at(quantiles, model.config.context, model.config.chunk)))


def _try_out(model: DecisionTransformer, recording: Recording) -> None:
    """Before a run folder is claimed for a model that cannot work."""
    try:
        _held_out_loss(model, recording)
    except (RuntimeError, TypeError, IndexError) as error:
        raise DtkitError(
            f"model= does not fit ({error}). A backbone maps (batch, token, {model.config.width}) to the same shape, "
            f"and a head maps the last of those sizes to {model.config.chunk} actions."
        ) from error


def _evenly(steps: int, times: int) -> set[int]:
    return {math.ceil(steps * turn / times) for turn in range(1, times + 1)}


def train(
    data: Dataset,
    config: Config | None = None,
    run: PathLike | None = None,
    *,
    init: PathLike | Policy | None = None,
    model: OwnModel | None = None,
    device: str | None = None,
    evaluations: int = 0,
    evaluation_episodes: int = 20,
    horizon: int | None = None,
    workers: int | None = None,
    on_log: Callable[[Policy], None] | None = None,
) -> Policy:
    """Train in the folder `run`, resuming it if it is unfinished and loading it if it is finished.

    Without `run`, the folder is in the cache and named after the data and the config. `evaluations`
    rolls the policy out that many times on the way, for the log alone: the last weights are returned.
    """
    if not isinstance(data, Dataset) or len(data) == 0:
        raise DtkitError("train() needs a Dataset with at least one episode, from load() or Dataset.from_arrays().")
    check_count("evaluations", evaluations, 0)
    monitor_seeds = episode_seeds("monitoring", 0, evaluation_episodes)
    if not isinstance(config, Config | None):
        raise DtkitError(f"config must be a Config, such as Config.preset('paper-small', context=3), not {config!r}.")
    # An arm's dense return favours dawdling failures, so a policy steered by it would aim to fail.
    rule = data.rule or (SuccessBonus() if data.spec.is_arm and data[0].states is not None else Dense())
    if isinstance(rule, Named):
        raise rule.missing()
    data = data if data.rule else relabel(data, rule)
    config = (config or Config()).for_data(data)
    start = init.run if isinstance(init, Policy) else None if init is None else Path(init).expanduser()
    place, shape = runs.choose_device(device), shape_of(data)
    if start:  # the weights know the first run's clock
        earlier = runs.read_record(start)
        shape = replace(shape, horizon=earlier["shape"]["horizon"])

    with torch.random.fork_rng(devices=[place] if place.type == "cuda" else []):
        torch.default_generator.manual_seed(config.seed)
        network = DecisionTransformer(config, shape, model)
        training, held = prepare(data, network, place)
        identity: dict[str, Any] = {
            "config": asdict(config),
            "data": data.fingerprint,
            "reward": describe_rule(rule),
            "model": None if model is None else {"name": name_of(model), "layers": digest(network.own)},
            "init": None,
        }
        if model is not None:
            _try_out(network, training)
        if start:
            fitted = copy.deepcopy(network.features)
            runs.load_weights(network, start)
            network.features.cover(fitted, earlier["reward"] == identity["reward"])
            identity["init"] = hashlib.sha256((start / runs.CHECKPOINT).read_bytes()).hexdigest()[:16]
        if run is None:  # a user's code can change under the same name, so such a run is never reused
            name = digest([identity, versions()]) if model is None else uuid.uuid4().hex[:16]
            run = cache_folder() / "runs" / name
        successes = np.array([episode.success for episode in data])
        policy = Policy(network, data.spec, rule, data.returns, successes, Path(run).expanduser())

        monitored = _evenly(config.steps, evaluations if data.spec.engine != "none" else 0)

        def measure() -> dict[str, float]:
            row = {} if held is None else {"held_out_loss": _held_out_loss(network, held)}
            if policy.step in monitored:
                result = score(policy, [None], monitor_seeds, horizon=horizon, workers=workers)[0]
                row |= {"return": result.mean_return} | ({"success": result.success_rate} if data.has_success else {})
            return row

        with runs.claim(policy.run, identity, runs.details_of(policy)):
            _fit(policy, Stepper(network, training), _evenly(config.steps, LOGS) | monitored, measure, on_log)
    network.eval()
    return policy


def _fit(
    policy: Policy,
    stepper: Stepper,
    logged: set[int],
    measure: Callable[[], dict[str, float]],
    on_log: Callable[[Policy], None] | None,
) -> None:
    if (policy.run / runs.CHECKPOINT).exists():
        policy.step, policy.log = runs.load_weights(policy.model, policy.run)
        stepper.restore(runs.read_checkpoint(policy.run, "optimiser")[0])
    else:
        runs.save_checkpoint(policy, {})
    began = time.monotonic() - (policy.log[-1]["seconds"] if policy.log else 0)
    steps, saved_step, saved_at = policy.config.steps, policy.step, -math.inf
    with progress_bar("Training" if policy.step < steps else None, steps, "step", policy.step) as bar:
        for stop in sorted(step for step in logged if step > policy.step):
            for step in range(policy.step, stop):
                stepper(step)
                bar.update()
            loss = float(stepper.total) / (stop - policy.step)  # the only wait for the device
            stepper.total.zero_()
            if not (math.isfinite(loss) and torch.stack([p.isfinite().all() for p in stepper.parameters]).all()):
                raise DtkitError(
                    f"The loss stopped being finite by step {stop}. {policy.run} keeps the checkpoint of step "
                    f"{saved_step}. Train in a new folder with a lower learning_rate."
                )
            policy.step = stop
            policy.log.append({"step": stop, "loss": loss, **measure(), "seconds": time.monotonic() - began})
            if stop == steps or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
                runs.save_checkpoint(policy, stepper.state())
                saved_step, saved_at = stop, time.monotonic()
            bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
            if on_log:
                on_log(policy)
