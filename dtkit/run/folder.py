"""A run is a folder: `run.json` says what it is, and `checkpoint.safetensors` how far it got."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pydantic
from torch import nn

from dtkit.method.config import Config
from dtkit.method.limits import Limits
from dtkit.method.model import DecisionTransformer
from dtkit.method.own import OwnModel
from dtkit.method.problem import Problem
from dtkit.policy import Policy
from dtkit.practice.correction import PractisedPolicy
from dtkit.records.rewards import Named, RewardSample, Rule, describe_rule, name_of, pays_alike, restore_rule
from dtkit.run import identity, migrations
from dtkit.support.devices import CPU, choose_device, seeded
from dtkit.support.errors import DtkitError, check_choice
from dtkit.support.files import PathLike, sole_writer, write_text
from dtkit.support.machine import versions
from dtkit.support.tensors import Weights, read_tensors, under, weights_hash, write_tensors
from dtkit.support.validation import refusing
from dtkit.tasks.spec import Spec

if TYPE_CHECKING:
    from dtkit.tasks.finding import TaskLike

RECORD, CHECKPOINT, METRICS = "run.json", "checkpoint.safetensors", "metrics.csv"
BEST, FINISHED = "best.safetensors", "step-{}.safetensors"

Record = dict[str, Any]


class Checked(pydantic.BaseModel):
    """What a policy needs of `run.json`."""

    config: Config
    problem: Problem
    task: dict[str, Any]
    reward: dict[str, Any]
    reward_samples: list[RewardSample]
    model: dict[str, str] | None
    horizon: int
    default_target: float
    returns: list[float]
    successes: list[bool]
    limits: Limits | None = None

    @classmethod
    def of(cls, record: Record, run: Path) -> "Checked":
        try:
            with refusing():
                return cls(**record)
        except DtkitError as error:
            raise DtkitError(f"{run / RECORD} is damaged. {error} Restore it, or train again.") from error


def read_record(run: Path) -> Record:
    """`run.json`, in today's format."""
    try:
        stored = json.loads((run / RECORD).read_bytes())
        if stored["format"] > migrations.FORMAT:
            raise DtkitError(f"{run} has format {stored['format']}, which is newer than this dtkit. Upgrade dtkit.")
        return migrations.migrate(stored)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DtkitError(f"{run} is not a readable run: {error}. Give the folder that train() wrote.") from error


def write_record(run: Path, record: Record) -> None:
    write_text(run / RECORD, json.dumps({"format": migrations.FORMAT, "versions": versions()} | record))


def amend(policy: Policy, **notes: Any) -> None:
    policy.record = policy.record | notes
    write_record(policy.run, policy.record)


def check_identity(run: Path, made_from: Record) -> None:
    """Refuse a folder that anything else made."""
    if not (run / RECORD).exists():
        return
    stored = read_record(run)
    if "practice" in stored:
        raise DtkitError(f"{run} holds a practised policy. Choose another folder, or go on with improve().")
    if changes := identity.changes(stored, made_from):
        raise DtkitError(f"{run} holds a different run ({'; '.join(changes)}). Choose another folder.")


@contextmanager
def claim(run: Path, made_from: Record, record: Record) -> Iterator[None]:
    """Hold a folder for writing. It must be new, or have been made from the same."""
    with sole_writer(run):
        check_identity(run, made_from)
        if not (run / RECORD).exists():
            if any(not path.name.startswith(".") for path in run.iterdir()):
                raise DtkitError(f"{run} holds files that are not a run. Choose a new or empty folder.")
            write_record(run, record)
        yield


# Checkpoints


class Checkpoint(NamedTuple):
    weights: Weights  # as `Policy.weights` names them
    optimiser: Weights
    fingerprint: str  # of the weights as they were stored
    step: int
    log: list[dict[str, Any]]
    outputs: list[float]  # of a user's model


def read_checkpoint(path: Path, *, header_only: bool = False) -> Checkpoint:
    tensors, about = read_tensors(path, header_only=header_only)
    weights = {name: tensor for name, tensor in tensors.items() if not name.startswith("optimiser/")}
    progress = (json.loads(about.get(name, "[]")) for name in ("step", "log", "outputs"))
    return Checkpoint(migrations.renamed(weights), under("optimiser/", tensors), weights_hash(weights), *progress)


def save_weights(policy: Policy, optimiser: Weights, file: str) -> None:
    tensors = policy.weights() | {f"optimiser/{name}": tensor for name, tensor in optimiser.items()}
    progress = {"step": policy.step, "log": policy.log, "outputs": policy.model.own and identity.outputs(policy.model)}
    write_tensors(policy.run / file, tensors, {name: json.dumps(value) for name, value in progress.items()})


def save_checkpoint(policy: Policy, optimiser: Weights) -> None:
    write_text(policy.run / METRICS, policy.metrics.to_csv(index=False))  # first, so that a finished run has it all
    save_weights(policy, optimiser, CHECKPOINT)


def give_weights(network: nn.Module, weights: Weights) -> None:
    if isinstance(network, DecisionTransformer):
        weights = migrations.fitted_to(network, weights)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise DtkitError(f"The stored weights do not fit this network. Use their run's sizes. {error}") from error


def restore(policy: Policy, checkpoint: Checkpoint) -> None:
    for group, network in policy.networks.items():
        give_weights(network, under(f"{group}/", checkpoint.weights))
    policy.step, policy.log = checkpoint.step, checkpoint.log
    policy.stored_as = {weights_hash(policy.weights()): checkpoint.fingerprint}


def checkpoint_files(run: Path) -> dict[str | int, Path]:
    """By the names that `load_policy` takes."""
    files: dict[str | int, Path] = {"last": run / CHECKPOINT}
    files |= {"best": run / BEST} if (run / BEST).exists() else {}
    return files | {int(path.stem.removeprefix("step-")): path for path in run.glob(FINISHED.format("[0-9]*"))}


# Loading


def _spec(stored: dict[str, Any], task: "TaskLike | None") -> Spec:
    if stored["engine"] == "none":
        return Spec.restore(stored)
    from dtkit.tasks.finding import find_spec, restore_spec  # a robot's computer has no simulators

    return restore_spec(stored).bound(None if task is None else find_spec(task))


def _rule(run: Path, record: Checked, given: Rule | None) -> Rule:
    stored = restore_rule(record.reward)
    if not isinstance(stored, Named):
        if given is not None and given != stored:
            raise DtkitError(f"{run} was trained with the reward {stored}. Leave reward= out, or train again.")
        return stored
    if given is None or describe_rule(given) != record.reward:
        raise DtkitError(f"{run} was trained with your reward. Pass it: load_policy(run, reward={stored.name}).")
    if not pays_alike(given, record.reward_samples):
        raise DtkitError(f"{stored.name} has changed since {run} was trained. Pass it as it was, or train again.")
    return given


def load_policy(
    run: PathLike,
    *,
    reward: Rule | None = None,
    model: OwnModel | None = None,
    task: "TaskLike | None" = None,
    checkpoint: str | int = "last",
    device: str | None = None,
) -> Policy:
    """A run's `last` checkpoint, its `best` monitored one, or the one of a step at which it had finished.

    Your own reward, model and task are stored by name only: pass them again.
    """
    run = Path(run).expanduser()
    record = read_record(run)
    checked, files = Checked.of(record, run), checkpoint_files(run)
    try:
        spec = _spec(checked.task, task)
        rule = _rule(run, checked, reward)
        own_name = checked.model and checked.model["name"]
    except (KeyError, TypeError) as error:
        raise DtkitError(f"{run / RECORD} is damaged ({error!r}). Restore it, or train again.") from error
    if own_name != (None if model is None else name_of(model)):
        raise DtkitError(f"{run} was trained with model={own_name}. Pass the same: load_policy(run, model={own_name}).")
    if checkpoint == "best" and checkpoint not in files:
        raise DtkitError(f"{run} has no best checkpoint. train(evaluations=5) keeps one.")
    check_choice("checkpoint", checkpoint, files)

    stored = read_checkpoint(files[checkpoint])
    with seeded(CPU, checked.config.seed):  # for what a user's model makes but does not store
        network = DecisionTransformer(checked.config, checked.problem, model, **migrations.older_parts(record))
        policy = Policy(model=network, spec=spec, rule=rule, run=run, record=record, own=model)
        if under("correction/", stored.weights):
            policy = PractisedPolicy.around(policy)
    restore(policy, stored)
    if stored.outputs and not migrations.answers_alike(identity.outputs(network), stored.outputs, network):
        raise DtkitError(f"{own_name} has changed since {run} was trained. Pass it as it was, or train again.")
    for part in policy.networks.values():
        part.to(choose_device(device)).eval()
    return policy
