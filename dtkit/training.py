"""Training, from a dataset to a run folder."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dtkit import run_folder
from dtkit.data.dataset import Dataset, with_reward
from dtkit.devices import choose_device, device_name, seeded
from dtkit.errors import DtkitError, Interrupted, check_count
from dtkit.evaluation import score
from dtkit.files import PathLike, cache_folder, digest
from dtkit.machine import versions
from dtkit.method import own, recipe
from dtkit.method.config import Config
from dtkit.method.model import DecisionTransformer
from dtkit.method.optimiser import Optimiser
from dtkit.method.sampling import split
from dtkit.method.shape import Shape, measure_shape
from dtkit.method.windows import Buffer
from dtkit.policy import Policy, choose_default_target
from dtkit.progress import progress_bar
from dtkit.rewards import Named, describe_rule, name_of, sample_rule
from dtkit.rollouts import episode_seeds

LOGS = 50  # times that a run reports its loss
SECONDS_BETWEEN_CHECKPOINTS = 5
HELD_OUT_WINDOWS = 1024


@dataclass(frozen=True)
class Monitoring:
    """Rollouts during training, for the log alone."""

    evaluations: int
    episodes: int
    horizon: int | None


def monitoring_of(evaluations: int, episodes: int, horizon: int | None) -> dict[str, Any] | None:
    check_count("evaluations", evaluations, 0)
    check_count("evaluation_episodes", episodes)
    return asdict(Monitoring(int(evaluations), int(episodes), horizon)) if evaluations else None


def horizon_of(data: Dataset) -> int:
    """Long enough for every episode that a target could ask for."""
    wanted = data.filter(success=True) if data.has_success else data
    return max([data.spec.horizon, *map(len, wanted)]) or max(map(len, data))


def shape_of(data: Dataset) -> Shape:
    return measure_shape(data, horizon_of(data), data.has_success, data.spec.ends_at_success)


def settle(config: Config, data: Dataset) -> Config:
    """The config with nothing left open."""
    return recipe.settle(config, data, shape_of(data))


def prepare(data: Dataset, model: DecisionTransformer, device: torch.device) -> tuple[Buffer, Buffer | None]:
    """The training and held-out steps on the device, with the model's input statistics fitted to the first."""
    choices = model.shape.choices
    kept, held_out = split(data, model.config, model.shape)
    training = Buffer(*kept, choices, device)
    model.to(device).fit_statistics(training, kept.episodes)
    return training, Buffer(*held_out, choices, device) if held_out.episodes else None


@torch.no_grad()
def held_out_loss(model: DecisionTransformer, buffer: Buffer) -> float:
    """The training loss on other episodes, with the same augmentation at every call."""
    with seeded(buffer.device, 0):
        batch = model.augmented_batch(buffer, buffer.spread(HELD_OUT_WINDOWS))
        return float(model.eval().losses(batch)[0])


def _check_own(model: DecisionTransformer) -> None:
    """Before a run folder is claimed for a model that cannot work."""
    try:
        own.outputs(model)
    except (RuntimeError, TypeError, IndexError) as error:
        raise DtkitError(
            f"model= does not fit ({error}). A backbone maps (batch, token, {model.config.width}) to the same shape, "
            f"and a head maps the last of those sizes to {model.config.chunk} actions."
        ) from error


def _start_from(model: DecisionTransformer, run: Path, same_rule: bool) -> None:
    """Keep the statistics that the weights know, except where the new data outgrows them."""
    features, conditioning = copy.deepcopy(model.features), copy.deepcopy(model.conditioning)
    run_folder.load_weights(model, run)
    model.features.cover(features)
    if not same_rule or conditioning.best > model.conditioning.best:
        model.conditioning = conditioning


def _evenly(steps: int, times: int) -> set[int]:
    return {math.ceil(steps * turn / times) for turn in range(1, times + 1)}


def _restore(policy: Policy) -> None:
    if (policy.run / run_folder.CHECKPOINT).exists():
        progress = run_folder.load_weights(policy.model, policy.run)
        policy.step, policy.log = progress["step"], progress["log"]


def train(
    data: Dataset,
    config: Config | None = None,
    run: PathLike | None = None,
    *,
    init: PathLike | Policy | None = None,
    model: own.OwnModel | None = None,
    device: str | None = None,
    evaluations: int = 0,
    evaluation_episodes: int = 20,
    horizon: int | None = None,
    workers: int | None = None,
    on_log: Callable[[Policy], None] | None = None,
) -> Policy:
    """Train in the folder `run`, resuming it if it is unfinished and loading it if it is finished.

    Without `run`, the folder is in the cache and named after all that makes it. `evaluations` rolls the
    policy out that many times on the way, for the log alone: the last weights are returned.
    """
    if not isinstance(data, Dataset) or len(data) == 0:
        raise DtkitError("train() needs a Dataset with at least one episode, from load() or Dataset.from_arrays().")
    if not isinstance(config, Config | None):
        raise DtkitError(f"config must be a Config, such as Config.preset('paper-small', context=3), not {config!r}.")
    data = with_reward(data)
    assert data.rule is not None
    if isinstance(data.rule, Named):
        raise data.rule.missing()
    place = choose_device(device)
    shape = shape_of(data)

    first_run = None if init is None else Path(init.run if isinstance(init, Policy) else init).expanduser()
    if first_run:
        first = run_folder.read_record(first_run)
        config = (config or first.config).filled(asdict(first.config))
        config = replace(config, squash=first.config.squash)  # it sets what the weights' outputs mean
        shape = shape.following(first.shape)
    config = recipe.settle(config or Config(), data, shape)

    with seeded(place, config.seed):
        network = DecisionTransformer(config, shape, model)
        identity: dict[str, Any] = {
            "config": asdict(config),
            "data": data.fingerprint,
            "reward": describe_rule(data.rule),
            "model": None if model is None else {"name": name_of(model), "layers": own.fingerprint(network.own)},
            "init": first_run and run_folder.weights_hash(run_folder.read_checkpoint(first_run, "model")[0]),
        }
        if model is not None:
            _check_own(network)
        monitoring = monitoring_of(evaluations, evaluation_episodes, horizon)
        if monitoring and data.spec.engines:  # a call that asks for no curve takes the run's own
            identity["monitoring"] = monitoring

        successes = np.array([episode.success for episode in data])
        policy = Policy(
            model=network.to(place),
            spec=data.spec,
            rule=data.rule,
            returns=data.returns,
            successes=successes,
            default_target=choose_default_target(data.returns, successes, config.target_percentile),
            horizon=horizon_of(data),
            run=cache_folder() / "runs" / digest([identity, versions()]) if run is None else Path(run).expanduser(),
        )
        run_folder.check_identity(policy.run, identity)
        if not _is_finished(policy):  # a finished one is only read, so its folder may be read-only
            training, held_out = prepare(data, network, place)
            if first_run:
                _start_from(network, first_run, first.reward == identity["reward"])
            with run_folder.claim(policy.run, identity, _details(policy, data)), _saying_where(policy):
                _fit(policy, Optimiser(network, training), held_out, workers, on_log)
        else:
            _restore(policy)
    stored = run_folder.read_record(policy.run)
    network.eval()
    return replace(policy, default_target=stored.default_target, horizon=stored.horizon)


@contextmanager
def _saying_where(policy: Policy) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(
            f"Training stopped after step {policy.step:,} of {policy.config.steps:,}. "
            f"Run it again to go on from the last checkpoint in {policy.run}."
        ) from None


def _is_finished(policy: Policy) -> bool:
    if not all((policy.run / name).exists() for name in (run_folder.RECORD, run_folder.CHECKPOINT)):
        return False
    _, progress = run_folder.read_checkpoint(policy.run, "none")
    return int(progress["step"]) == policy.config.steps


def _details(policy: Policy, data: Dataset) -> dict[str, Any]:
    """What `load_policy` needs besides the run's identity."""
    return {
        "task": policy.spec.describe(),
        "shape": asdict(policy.model.shape),
        "horizon": policy.horizon,
        "default_target": policy.default_target,
        "reward_samples": sample_rule(policy.rule, data),
        "returns": policy.returns.tolist(),
        "successes": policy.successes.tolist(),
    }


def _monitor(policy: Policy, monitoring: Monitoring, workers: int | None) -> dict[str, float]:
    seeds = episode_seeds("monitoring", 0, monitoring.episodes)
    (result,) = score(policy, [None], seeds, horizon=monitoring.horizon, workers=workers)
    row = {"return": result.mean_return, "success": result.success_rate, "score": result.score}
    return {name: value for name, value in row.items() if not math.isnan(value)}


def _fit(
    policy: Policy,
    optimiser: Optimiser,
    held_out: Buffer | None,
    workers: int | None,
    on_log: Callable[[Policy], None] | None,
) -> None:
    steps = policy.config.steps
    if (policy.run / run_folder.CHECKPOINT).exists():
        _restore(policy)
        optimiser.restore(run_folder.read_checkpoint(policy.run, "optimiser")[0])
    else:
        run_folder.save_checkpoint(policy, {})
    run_folder.note_device(policy.run, device_name(optimiser.device), "bfloat16" if optimiser.bf16 else "float32")
    stored = run_folder.read_json(policy.run).get("monitoring")
    monitoring = Monitoring(**stored) if stored else Monitoring(0, 0, None)
    monitored = _evenly(steps, monitoring.evaluations)
    stops = sorted(step for step in _evenly(steps, LOGS) | monitored if step > policy.step)

    began = time.monotonic() - (policy.log[-1]["seconds"] if policy.log else 0)
    saved_step, saved_at = policy.step, -math.inf
    with progress_bar("Training", steps, "step", policy.step) as bar:
        for stop in stops:
            for step in range(policy.step, stop):
                optimiser.step(step)
                bar.update()
            loss = optimiser.take_total() / (stop - policy.step)
            if not (math.isfinite(loss) and optimiser.is_finite()):
                raise DtkitError(
                    f"The loss stopped being finite by step {stop}. {policy.run} keeps the checkpoint of step "
                    f"{saved_step}. Train in a new folder with a lower learning_rate."
                )
            policy.step = stop
            row = {"step": stop, "loss": loss}
            if held_out is not None:
                row["held_out_loss"] = held_out_loss(policy.model, held_out)
            if stop in monitored:
                row |= _monitor(policy, monitoring, workers)
            policy.log.append(row | {"seconds": time.monotonic() - began})
            if stop == steps or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
                run_folder.save_checkpoint(policy, optimiser.state())
                saved_step, saved_at = stop, time.monotonic()
            bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
            if on_log:
                on_log(policy)
