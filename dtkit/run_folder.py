"""A run is a folder: `run.json` says what it is, and `checkpoint.safetensors` how far it got."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dtkit.devices import choose_device, seeded
from dtkit.errors import DtkitError
from dtkit.files import PathLike, atomic, sole_writer, write_text
from dtkit.machine import versions
from dtkit.method import own
from dtkit.method.config import Config
from dtkit.method.model import DecisionTransformer
from dtkit.method.shape import Shape
from dtkit.migrations import FORMAT, migrate, weight_name
from dtkit.policy import Policy
from dtkit.rewards import Named, RewardSample, Rule, describe_rule, name_of, pays_alike, restore_rule
from dtkit.tasks import restore_task
from dtkit.validation import refusing

RECORD, CHECKPOINT, METRICS = "run.json", "checkpoint.safetensors", "metrics.csv"


class Record(pydantic.BaseModel):
    """What `load_policy` reads from `run.json`."""

    config: Config
    shape: Shape
    task: dict[str, Any]
    reward: dict[str, Any]
    reward_samples: list[RewardSample]
    model: dict[str, str] | None
    horizon: int
    default_target: float
    returns: list[float]
    successes: list[bool]


def read_json(run: Path) -> dict[str, Any]:
    """`run.json`, in today's format."""
    try:
        stored = json.loads((run / RECORD).read_bytes())
        if stored["format"] > FORMAT:
            raise DtkitError(f"{run} has format {stored['format']}, and this dtkit reads {FORMAT}. Upgrade dtkit.")
        return migrate(stored)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DtkitError(f"{run} is not a readable run: {error}. Give the folder that train() wrote.") from error


def read_record(run: Path) -> Record:
    stored = read_json(run)
    try:
        with refusing():
            return Record(**stored)
    except DtkitError as error:
        raise DtkitError(f"{run / RECORD} is damaged. {error} Restore it, or train again.") from error


def check_identity(run: Path, identity: dict[str, Any]) -> None:
    """Refuse a folder that anything else made."""
    if not (run / RECORD).exists():
        return
    stored = read_json(run)
    stored |= stored["config"]
    wanted = json.loads(json.dumps(identity))
    wanted |= wanted.pop("config")
    changes = [f"{key} was {stored.get(key)}, now {now}" for key, now in wanted.items() if stored.get(key) != now]
    if changes:
        raise DtkitError(f"{run} holds a different run ({'; '.join(changes)}). Choose another folder.")


@contextmanager
def claim(run: Path, identity: dict[str, Any], details: dict[str, Any]) -> Iterator[None]:
    """Hold a folder for writing. It must be new, or have been made for the same `identity`."""
    with sole_writer(run):
        check_identity(run, identity)
        if not (run / RECORD).exists():
            if any(not path.name.startswith(".") for path in run.iterdir()):
                raise DtkitError(f"{run} holds files that are not a run. Choose a new or empty folder.")
            write_text(run / RECORD, json.dumps({"format": FORMAT, **identity, "versions": versions(), **details}))
        yield


def note_device(run: Path, device: str, precision: str) -> None:
    """Of the latest steps: a run may be resumed on another machine."""
    stored = json.loads((run / RECORD).read_bytes())
    write_text(run / RECORD, json.dumps(stored | {"device": device, "precision": precision}))


def save_checkpoint(policy: Policy, optimiser: dict[str, Tensor]) -> None:
    groups = {"model": policy.model.state_dict(), "optimiser": optimiser}
    tensors = {
        f"{group}/{name}": tensor.to("cpu", copy=True).contiguous()  # a copy, since a user's weights may be tied
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    progress = {"step": str(policy.step), "log": json.dumps(policy.log)}
    if policy.model.own:
        progress["outputs"] = json.dumps(own.outputs(policy.model))
    write_text(policy.run / METRICS, policy.metrics.to_csv(index=False))  # first, so that a finished run has it all
    with atomic(policy.run / CHECKPOINT) as draft:
        draft.write_bytes(save(tensors, progress))


def read_checkpoint(run: Path, group: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(run / CHECKPOINT, "pt") as file:
            keys = [key for key in file.keys() if key.startswith(f"{group}/")]  # noqa: SIM118
            return {key.partition("/")[2]: file.get_tensor(key) for key in keys}, file.metadata()
    except (OSError, SafetensorError) as error:
        raise DtkitError(f"{run} has no readable checkpoint: {error}. Train it again.") from error


def weights_hash(weights: dict[str, Tensor]) -> str:
    content = hashlib.sha256()
    for name in sorted(weights):
        content.update(weights[name].double().numpy().tobytes())
    return content.hexdigest()[:16]


def load_weights(model: DecisionTransformer, run: Path) -> dict[str, Any]:
    """Returns what the checkpoint says of itself: its step, its log, and the outputs of a user's model."""
    weights, progress = read_checkpoint(run, "model")
    try:
        model.load_state_dict({weight_name(name): tensor for name, tensor in weights.items()})
    except RuntimeError as error:
        raise DtkitError(f"The weights in {run} do not fit this network. Use that run's sizes. {error}") from error
    return {key: json.loads(value) for key, value in progress.items()}


def _rule(run: Path, record: Record, given: Rule | None) -> Rule:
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
    run: PathLike, *, reward: Rule | None = None, model: own.OwnModel | None = None, device: str | None = None
) -> Policy:
    """The last checkpoint of a run. Your own reward and model are stored by name only: pass them again."""
    run = Path(run).expanduser()
    record = read_record(run)
    try:
        task = restore_task(record.task)
        rule = _rule(run, record, reward)
        own_name = record.model and record.model["name"]
    except (KeyError, TypeError) as error:
        raise DtkitError(f"{run / RECORD} is damaged ({error!r}). Restore it, or train again.") from error
    if own_name != (None if model is None else name_of(model)):
        raise DtkitError(f"{run} was trained with model={own_name}. Pass the same: load_policy(run, model={own_name}).")

    with seeded(torch.device("cpu"), record.config.seed):  # for what a user's model makes but does not store
        network = DecisionTransformer(record.config, record.shape, model)
    progress = load_weights(network, run)
    if "outputs" in progress and not np.allclose(own.outputs(network), progress["outputs"], rtol=1e-3, atol=1e-3):
        raise DtkitError(f"{own_name} has changed since {run} was trained. Pass it as it was, or train again.")
    return Policy(
        model=network.to(choose_device(device)).eval(),
        spec=task,
        rule=rule,
        returns=np.array(record.returns),
        successes=np.array(record.successes),
        default_target=record.default_target,
        horizon=record.horizon,
        run=run,
        step=progress["step"],
        log=progress["log"],
    )
