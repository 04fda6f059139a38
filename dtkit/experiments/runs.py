"""A run is a folder: `run.json` says what it is, and `checkpoint.safetensors` how far it got."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from dtkit.data.rewards import Named, Rule, describe_rule, name_of, restore_rule
from dtkit.errors import DtkitError
from dtkit.files import PathLike, atomic, write_text
from dtkit.learn.config import Config
from dtkit.learn.features import Shape
from dtkit.learn.model import DecisionTransformer
from dtkit.learn.own import OwnModel
from dtkit.learn.policy import Policy
from dtkit.machine import versions
from dtkit.sim.tasks import Task

FORMAT = 2
RECORD, CHECKPOINT, METRICS = "run.json", "checkpoint.safetensors", "metrics.csv"


def choose_device(device: str | None) -> torch.device:
    try:
        return torch.zeros((), device=device or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise DtkitError(f"The device {device!r} cannot be used: {error}. Leave it out, or use 'cpu'.") from error


def read_record(run: Path) -> dict[str, Any]:
    try:
        record = json.loads((run / RECORD).read_bytes())
        if record["format"] == 1:  # it drew the best episodes alike
            record["config"] |= {"ranked": False, "steady": False}
        elif record["format"] != FORMAT:
            raise DtkitError(f"{run} has format {record['format']}, and this dtkit reads {FORMAT}. Upgrade dtkit.")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DtkitError(f"{run} is not a readable run: {error}. Give the folder that train() wrote.") from error
    return record


@contextmanager
def claim(run: Path, identity: dict[str, Any], details: dict[str, Any]) -> Iterator[None]:
    """Hold a folder for writing. It must be new, or have been made for the same `identity`."""
    try:
        run.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(run / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise DtkitError(f"Another process is writing to {run}. Wait for it, or choose another folder.") from None
    except OSError as error:
        raise DtkitError(f"Cannot use {run} as a run folder: {error}.") from error
    with lock:
        if (run / RECORD).exists():
            check_identity(run, identity)
        elif any(not path.name.startswith(".") for path in run.iterdir()):
            raise DtkitError(f"{run} holds files that are not a run. Choose a new or empty folder.")
        else:
            write_text(run / RECORD, json.dumps({"format": FORMAT, **identity, "versions": versions(), **details}))
        for draft in run.glob(".draft-*"):  # left by a process that was killed
            draft.unlink()
        yield


def details_of(policy: Policy) -> dict[str, Any]:
    """What `load_policy` needs besides the run's identity."""
    return {
        "task": asdict(policy.spec),
        "shape": asdict(policy.model.features.shape),
        "returns": policy.returns.tolist(),
        "successes": policy.successes.tolist(),
    }


def check_identity(run: Path, identity: dict[str, Any]) -> None:
    both = read_record(run), json.loads(json.dumps(identity))
    stored, wanted = ({**each, **each["config"], "config": None} for each in both)
    if changes := [f"{key} was {stored.get(key)}, now {now}" for key, now in wanted.items() if stored.get(key) != now]:
        raise DtkitError(f"{run} holds a different run ({'; '.join(changes)}). Choose another folder, or delete it.")


def save_checkpoint(policy: Policy, optimiser: dict[str, Tensor]) -> None:
    groups = {"model": policy.model.state_dict(), "optimiser": optimiser}
    tensors = {
        f"{group}/{name}": tensor.to("cpu", copy=True).contiguous()  # a copy, since a user's weights may be tied
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    with atomic(policy.run / CHECKPOINT) as draft:
        save_file(tensors, draft, {"step": str(policy.step), "log": json.dumps(policy.log)})
    write_text(policy.run / METRICS, policy.metrics.to_csv(index=False))


def read_checkpoint(run: Path, group: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(run / CHECKPOINT, "pt") as file:
            keys = [key for key in file.keys() if key.startswith(f"{group}/")]  # noqa: SIM118
            return {key.partition("/")[2]: file.get_tensor(key) for key in keys}, file.metadata()
    except (OSError, SafetensorError) as error:
        raise DtkitError(f"{run} has no readable checkpoint: {error}. Train it again.") from error


def load_weights(model: DecisionTransformer, run: Path) -> tuple[int, list[dict[str, Any]]]:
    """Returns the checkpoint's step and log."""
    weights, progress = read_checkpoint(run, "model")
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise DtkitError(f"The weights in {run} do not fit this network. Use that run's sizes. {error}") from error
    return int(progress["step"]), json.loads(progress["log"])


def load_policy(
    run: PathLike, *, reward: Rule | None = None, model: OwnModel | None = None, device: str | None = None
) -> Policy:
    """The last checkpoint of a run. Your own reward and model are stored by name only: pass them again."""
    run = Path(run).expanduser()
    record = read_record(run)
    try:
        rule, config, task = restore_rule(record["reward"]), Config(**record["config"]), Task(**record["task"])
        shape = Shape(**record["shape"] | {"quaternions": tuple(record["shape"]["quaternions"])})
        data = np.array(record["returns"]), np.array(record["successes"])
        own = record["model"] and record["model"]["name"]
    except (KeyError, TypeError) as error:
        raise DtkitError(f"{run / RECORD} is damaged ({error!r}). Restore it, or train again.") from error
    if isinstance(rule, Named) and (reward is None or describe_rule(reward) != record["reward"]):
        raise DtkitError(f"{run} was trained with your reward function. Pass it: load_policy(run, reward={rule.name}).")
    if reward is not None and describe_rule(reward) != record["reward"]:
        raise DtkitError(f"{run} was trained with the reward {rule}. Leave reward= out, or relabel and train again.")
    if own != (None if model is None else name_of(model)):
        raise DtkitError(f"{run} was trained with model={own}. Pass the same: load_policy(run, model={own}).")
    with torch.random.fork_rng(devices=[]):
        network = DecisionTransformer(config, shape, model)
    step, log = load_weights(network, run)
    return Policy(network.to(choose_device(device)).eval(), task, reward or rule, *data, run, step, log)
