"""Training, from a dataset to a run folder."""

import math
import shutil
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dtkit.data.dataset import Dataset, with_reward
from dtkit.method import recipe
from dtkit.method.batches import Buffer
from dtkit.method.config import Config
from dtkit.method.model import DecisionTransformer
from dtkit.method.optimiser import Optimiser
from dtkit.method.own import OwnModel
from dtkit.policy import Policy
from dtkit.records.rewards import name_of
from dtkit.run import folder, preparing
from dtkit.run.identity import model_digest
from dtkit.run.migrations import older_parts
from dtkit.run.monitoring import Monitoring, held_out_loss, tensorboard_log
from dtkit.support.devices import choose_device, device_name, seeded
from dtkit.support.errors import DtkitError, interruptible, require
from dtkit.support.files import PathLike, atomic, cache_folder, digest
from dtkit.support.machine import versions
from dtkit.support.progress import progress_bar, say
from dtkit.support.tensors import Weights, under

LOGS = 50  # times that a run reports its loss
SECONDS_BETWEEN_CHECKPOINTS = 5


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
    tensorboard: bool = False,
    on_log: Callable[[Policy], None] | None = None,
) -> Policy:
    """Train in the folder `run`, resuming it if it is unfinished. A finished one is loaded, or given more steps.

    Without `run`, the folder is in the cache and named after all that makes it. `evaluations` rolls the
    policy out that many times on the way, and keeps the best checkpoint: the last is returned.
    """
    if not isinstance(data, Dataset) or len(data) == 0:
        raise DtkitError("train() needs a Dataset with at least one episode, from load() or Dataset.from_arrays().")
    if not isinstance(config, Config | None):
        raise DtkitError(f"config must be a Config, such as Config.preset('paper-small', context=3), not {config!r}.")
    if tensorboard:
        require("tensorboard", "tensorboard")
    data, place = with_reward(data), choose_device(device)

    # What is to be trained
    problem, first = preparing.problem_of(data), None if init is None else _first_run(init)
    if first:
        config, problem = preparing.tuning(config, first.checked.config), problem.following(first.checked.problem)
    spec = replace(data.spec, look=data.spec.look._replace(shape=problem.picture))
    data = Dataset(data, spec, data.rule) if spec.look != data.spec.look else data
    config = recipe.settle(config or Config(), data, problem)
    preparing.check_rewards(data, config)
    made_from = preparing.identity_of(data, config, problem)
    made_from |= Monitoring(evaluations, evaluation_episodes, horizon).identity(data)
    made_from |= {"init": first and first.fingerprint, "model": None}
    if model is not None:  # the number of steps does not change it, so that its run can go further
        build = partial(DecisionTransformer, replace(config, steps=LOGS), problem, model)
        made_from["model"] = {"name": name_of(model), "trial": model_digest(build)}

    # What its folder already holds
    run = cache_folder() / "runs" / digest([made_from, versions()]) if run is None else Path(run).expanduser()
    ends: dict[int, Path] = {}
    if (run / folder.RECORD).exists():
        record = folder.read_record(run)
        ends = _ends(run, record)
        if config.steps in ends or (record["config"]["steps"] in ends and config.steps > record["config"]["steps"]):
            made_from["config"] = made_from["config"] | {"steps": record["config"]["steps"]}
        folder.check_identity(run, made_from)
        problem = folder.Checked.of(record, run).problem
    else:
        record = made_from | preparing.record_of(data, config, problem)
        record = preparing.inherited(record, first.record) if first else record

    with seeded(place, config.seed):
        network = DecisionTransformer(config, problem, model, **older_parts(record)).to(place)
        assert data.rule
        policy = Policy(model=network, spec=data.spec, rule=data.rule, run=run, record=record, own=model)
        if config.steps in ends:  # it is only read, so its folder may be read-only
            folder.restore(policy, folder.read_checkpoint(ends[config.steps]))
        else:
            training, held_out = _begin(policy, data, first)
            with folder.claim(run, made_from, record):
                say("\n".join(record.get("summary", ())))
                _fit(policy, Optimiser(network, training), held_out, workers, tensorboard, on_log)
    network.eval()
    return policy


class FirstRun(NamedTuple):
    """What fine-tuning starts from."""

    record: folder.Record
    checked: folder.Checked
    weights: Weights
    fingerprint: str


def _first_run(init: PathLike | Policy) -> FirstRun:
    if isinstance(init, Policy):
        run, record, weights, fingerprint = init.run, init.record, init.weights(), init.fingerprint
    else:
        run = Path(init).expanduser()
        record = folder.read_record(run)
        weights, _, fingerprint, *_ = folder.read_checkpoint(run / folder.CHECKPOINT)
    if under("correction/", weights):
        raise DtkitError(
            f"{run} has practised, and its correction would not fit a transformer that trains on. "
            "Give init= the policy from before practice."
        )
    return FirstRun(record, folder.Checked.of(record, run), weights, fingerprint)


def _ends(run: Path, record: folder.Record) -> dict[int, Path]:
    """The checkpoints at which a run had finished, by their steps."""
    ends = {name: path for name, path in folder.checkpoint_files(run).items() if isinstance(name, int)}
    last, steps = run / folder.CHECKPOINT, record["config"]["steps"]
    is_finished = last.exists() and folder.read_checkpoint(last, header_only=True).step == steps
    return ends | {steps: last} if is_finished else ends


def _begin(policy: Policy, data: Dataset, first: FirstRun | None) -> tuple[Buffer, Buffer | None]:
    """Give the model its first weights and its statistics. Returns the training and held-out steps."""
    network, last = policy.model, policy.run / folder.CHECKPOINT
    if network.encoder:  # a frozen trunk needs its weights before the data is prepared
        weights = folder.read_checkpoint(last).weights if last.exists() else first and first.weights
        if weights:
            folder.give_weights(network.encoder.trunks, under("model/encoder.trunks.", weights))
        else:
            network.encoder.fetch()
    training, held_out = preparing.prepare(data, network, network.device)
    if first:  # keep the statistics that the weights know, except where the new data outgrows them
        fitted = {name: each.clone() for name, each in network.condition.named_buffers()}
        folder.give_weights(network, under("model/", first.weights))
        network.cover(training)
        if first.record["reward"] != policy.record["reward"] or fitted["best"] > network.condition.best:
            network.condition.load_state_dict(fitted, strict=False)
    return training, held_out


def _resume(policy: Policy, optimiser: Optimiser) -> None:
    last = policy.run / folder.CHECKPOINT
    if not last.exists():
        folder.save_checkpoint(policy, {})
    checkpoint = folder.read_checkpoint(last)
    folder.restore(policy, checkpoint)
    optimiser.restore(checkpoint.optimiser)
    # Of the latest steps, since a run may be resumed on another machine.
    notes: dict[str, Any] = {"device": device_name(optimiser.device), "precision": optimiser.precision}
    if (steps := policy.config.steps) > policy.record["config"]["steps"]:  # it goes further, and keeps its old end
        with atomic(policy.run / folder.FINISHED.format(policy.step)) as draft:
            shutil.copyfile(last, draft)
        notes |= {"config": policy.record["config"] | {"steps": steps}, "extended_from": policy.step}
    folder.amend(policy, **notes)


def _evenly(first: int, last: int, times: int) -> set[int]:
    return {first + math.ceil((last - first) * turn / times) for turn in range(1, times + 1)}


def _fit(
    policy: Policy,
    optimiser: Optimiser,
    held_out: Buffer | None,
    workers: int | None,
    tensorboard: bool,
    on_log: Callable[[Policy], None] | None,
) -> None:
    _resume(policy, optimiser)
    monitoring = Monitoring(**policy.record.get("monitoring") or {})
    first, steps = policy.record.get("extended_from", 0), policy.config.steps
    monitored = _evenly(first, steps, monitoring.evaluations)
    stops = sorted(step for step in _evenly(first, steps, LOGS) | monitored if step > policy.step)

    def where() -> str:
        return (
            f"Training stopped after step {policy.step:,} of {steps:,}. "
            f"Run it again to go on from the last checkpoint in {policy.run}."
        )

    began = time.monotonic() - (policy.log[-1]["seconds"] if policy.log else 0)
    saved_step, saved_at = policy.step, -math.inf
    board = tensorboard_log(policy) if tensorboard else nullcontext(lambda row: None)
    with interruptible(where), board as write, progress_bar("Training", steps, "step", policy.step) as bar:
        for stop in stops:
            for step in range(policy.step, stop):
                optimiser.step(step, first)
                bar.update()
            row = {"step": stop, "loss": optimiser.take_total() / (stop - policy.step)}
            if not (math.isfinite(row["loss"]) and optimiser.is_finite()):
                raise DtkitError(
                    f"The loss stopped being finite by step {stop}. {policy.run} keeps the checkpoint of step "
                    f"{saved_step}. Train in a new folder with a lower learning_rate."
                )
            policy.step = stop
            if held_out is not None:
                row["held_out_loss"] = held_out_loss(policy.model, held_out)
            if stop in monitored:
                row |= monitoring.scores(policy, "monitoring", workers)
            policy.log.append(row | {"seconds": time.monotonic() - began})
            write(policy.log[-1])
            if stop in monitored:
                monitoring.keep_best(policy, workers)
            if stop == steps or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
                folder.save_checkpoint(policy, optimiser.state())
                saved_step, saved_at = stop, time.monotonic()
            bar.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
            if on_log:
                on_log(policy)
