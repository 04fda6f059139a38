"""What `improve` keeps on disk: enough to go on after any round and, once it ends, an ordinary run."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dtkit import formats
from dtkit.data.dataset import Dataset, relabel
from dtkit.policy import Policy
from dtkit.practice.correction import PractisedPolicy
from dtkit.practice.exploration import Row
from dtkit.practice.learner import Learner
from dtkit.run import folder
from dtkit.support.errors import DtkitError
from dtkit.support.files import write_text
from dtkit.support.tensors import read_tensors, write_tensors

FORMAT = 2
STATE, EPISODES, ROUNDS = "practice.json", "episodes.hdf5", "rounds.csv"
CORRECTION, LEARNER = "round-{}.safetensors", "learner-{}.safetensors"


def _read_state(run: Path, identity: dict[str, Any]) -> dict[str, Any]:
    if not (run / STATE).exists():
        if any(not path.name.startswith(".") for path in run.iterdir()):
            raise DtkitError(f"{run} holds files that improve() did not write. Choose a new or empty folder.")
        return {"format": FORMAT, "identity": identity, "rounds": []}
    try:
        state = json.loads((run / STATE).read_bytes())
        if state["format"] > FORMAT:
            raise DtkitError(f"{run} has format {state['format']}, and this dtkit reads {FORMAT}. Upgrade dtkit.")
        changed = [name for name, value in identity.items() if state["identity"].get(name) != value]
        changed += ["method"] * (state["format"] < FORMAT)
    except (ValueError, KeyError, TypeError) as error:
        raise DtkitError(f"{run / STATE} is damaged ({error!r}). Restore it, or choose another folder.") from error
    if changed:
        raise DtkitError(f"{run} holds practice with another {' and '.join(changed)}. Choose another folder.")
    return state


class PracticeFolder:
    """A round counts once `practice.json` has its row, which is written after its files."""

    def __init__(self, run: Path, identity: dict[str, Any]) -> None:
        self.run = run
        self.state = _read_state(run, identity)
        self.rows: list[Row] = self.state["rounds"]  # the first is the given policy's
        self.episodes: Dataset | None = None

    def is_finished(self, rounds: int) -> bool:
        return self.state.get("finished") == rounds and (self.run / folder.RECORD).exists()

    def restore_round(self, policy: PractisedPolicy, number: int) -> None:
        weights, _ = read_tensors(self.run / CORRECTION.format(number))
        policy.correction.load_state_dict(weights)

    def resume(self, policy: PractisedPolicy, learner: Learner) -> None:
        done = len(self.rows) - 1
        if done < 1:
            return
        self.restore_round(policy, done)
        learner.restore(read_tensors(self.run / LEARNER.format(done))[0])
        if not (self.run / EPISODES).exists():  # it is large, and nothing learns from it
            return
        stored = relabel(formats.read(self.run / EPISODES, None), policy.rule)
        counted = (episode for episode in stored if episode.quality != f"round {done + 1}")
        self.episodes = Dataset(counted, policy.spec, policy.rule)

    def add_row(self, row: Row) -> None:
        write_text(self.run / STATE, json.dumps(self.state | {"rounds": [*self.rows, row]}))
        self.rows.append(row)

    def add_round(self, row: Row, latest: Dataset, policy: PractisedPolicy, learner: Learner) -> None:
        number = row["round"]
        self.episodes = latest if self.episodes is None else self.episodes + latest
        self.episodes.save(self.run / EPISODES, overwrite=True)
        write_tensors(self.run / CORRECTION.format(number), policy.correction.state_dict())
        write_tensors(self.run / LEARNER.format(number), learner.state())
        self.add_row(row)
        (self.run / LEARNER.format(number - 1)).unlink(missing_ok=True)

    def publish(self, chosen: Policy, rounds: int, about: dict[str, Any]) -> None:
        """Make this that policy's run. Its record is away meanwhile, so it never describes other weights."""
        record = chosen.record | {"default_target": chosen.default_target, "practice": about, "best": {}}
        (self.run / folder.RECORD).unlink(missing_ok=True)
        table = pd.DataFrame(self.rows)
        write_text(self.run / ROUNDS, table.assign(kept=table["round"] == about["round"]).to_csv(index=False))
        last = (chosen.log or [{}])[-1] | {"round": about["round"]}  # noted scores know a checkpoint by its log
        folder.save_checkpoint(replace(chosen, run=self.run, log=[*chosen.log[:-1], last]), {})
        write_text(self.run / STATE, json.dumps(self.state | {"finished": rounds}))
        folder.write_record(self.run, record)
