"""Files hold a user's code by name, and still tell an edited one from the one that made a result."""

from functools import partial
from pathlib import Path

import pytest
import reach
import torch
from helpers import small
from torch import nn

import dtkit as dt
from dtkit.study.cells import run_cell
from dtkit.study.plans import read_study


def test_an_edited_reward_is_not_taken_for_the_stored_one(toy, tmp_path):
    def charging(cost):
        def charged(dense, success, step, observation, action):
            return dense - cost * abs(action[0])

        return charged

    dt.train(dt.relabel(toy, charging(0.1)), small(), tmp_path)
    assert dt.load_policy(tmp_path, reward=charging(0.1)).step == 20
    with pytest.raises(dt.DtkitError, match="charged has changed"):
        dt.load_policy(tmp_path, reward=charging(0.2))
    with pytest.raises(dt.DtkitError, match="different run"):
        dt.train(dt.relabel(toy, charging(0.2)), small(), tmp_path)


MODELS = {
    "a closure": """
def build(gain):
    class Backbone(nn.Module):
        def forward(self, tokens):
            return gain * tokens
    return Backbone()
model = build({gain})
""",
    "an attribute": """
class Backbone(nn.Module):
    def forward(self, tokens):
        return self.gain * tokens
model = Backbone()
model.gain = {gain}
""",
    "a global that a helper reads": """
SETTINGS = dict(gain={gain})
def helper(tokens):
    return SETTINGS["gain"] * tokens
class Backbone(nn.Module):
    def forward(self, tokens):
        return helper(tokens)
model = lambda config, actions: Backbone()
""",
    "a base class": """
class Base(nn.Module):
    def forward(self, tokens):
        return {gain} * tokens
class Backbone(Base):
    pass
model = Backbone()
""",
    "a decorated function": """
@torch.no_grad()
def helper(tokens):
    return {gain} * tokens
class Backbone(nn.Module):
    def forward(self, tokens):
        return helper(tokens)
model = Backbone()
""",
    "a layer's setting": "model = nn.LeakyReLU({gain})",
}


@pytest.mark.parametrize("source", MODELS.values(), ids=MODELS)
def test_an_edited_model_is_not_given_the_old_run(toy, source, tmp_path):
    def written(gain):
        exec(source.format(gain=gain), names := {"nn": nn, "torch": torch, "__name__": "__main__"})  # as in a notebook
        return names["model"]

    first = dt.train(toy, small(steps=2), tmp_path, model=written(1))
    assert dt.train(toy, small(steps=2), tmp_path, model=written(1)).log == first.log
    assert dt.load_policy(tmp_path, model=written(1)).log == first.log
    with pytest.raises(dt.DtkitError, match="different run"):
        dt.train(toy, small(steps=2), tmp_path, model=written(-1))
    with pytest.raises(dt.DtkitError, match="has changed"):
        dt.load_policy(tmp_path, model=written(-1))


LATE = """
LIMIT = {limit}
class Mine(nn.Module):
    def __init__(self, config, actions):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
    def batch_loss(self, model, batch):
        self.calls += 1
        return model.loss(batch) * ({factor} if self.calls > LIMIT else 1)
"""


def test_an_edit_that_shows_only_late_in_training_makes_another_run(toy):
    def run(**values):
        exec(LATE.format(**values), names := {"nn": nn, "torch": torch})
        return dt.train(toy, small(steps=2), model=names["Mine"]).run

    first, again, *edited = (run(limit=limit, factor=factor) for limit, factor in [(90, 2), (90, 2), (91, 2), (90, 3)])
    assert first == again and len({first, *edited}) == 3


def edited(monkeypatch, old, new):
    """As if the environment's file had been edited, and read again."""
    source = Path(reach.__file__).read_text()
    assert old in source
    exec(source.replace(old, new), names := {})
    for name in ("step", "render"):
        monkeypatch.setattr(reach.Reach, name, getattr(names["Reach"], name))


@pytest.fixture
def trained(tmp_path):
    return dt.train(dt.collect(reach.make, reach.operator, 20), small(steps=200, chunk=2, batch=64), tmp_path / "run")


def test_the_table_of_runs_follows_an_edit_to_the_environment_but_not_a_variant(trained, monkeypatch):
    usual = dt.evaluate(trained, episodes=8).success_rate
    variant = dt.load_policy(trained.run, task=partial(reach.make, limit=1))
    assert dt.evaluate(variant, episodes=9).episodes.spec.task.make is not reach.make
    assert dt.runs(trained.run)[["success", "episodes"]].values.tolist() == [[usual, 8]] and usual > 0.5
    edited(monkeypatch, "< 0.15", "< 0.0")
    dt.evaluate(trained, episodes=2)
    assert dt.runs(trained.run)[["success", "episodes"]].values.tolist() == [[0, 2]]


@pytest.mark.parametrize("edit", [("< 0.15", "< 0.14"), ("channel] = 255", "channel] = 99")], ids=["step", "render"])
def test_clips_are_made_again_after_an_edit(trained, monkeypatch, edit):
    before, again = (dt.slider(trained).backlog.folder for _ in range(2))
    edited(monkeypatch, *edit)
    assert before == again != dt.slider(trained).backlog.folder


def test_a_studys_scores_follow_the_environment_and_the_weights(tmp_path, monkeypatch):
    path = dt.collect(reach.make, reach.operator, 20).save(tmp_path / "data.hdf5")
    config = "{steps: 200, width: 16, chunk: 2, batch: 64}"
    (tmp_path / "study.yaml").write_text(f"datasets: {path}\ntask: reach:make\nepisodes: 6\nconfig: {config}")
    (cell,) = read_study(tmp_path / "study.yaml").cells

    def success():
        return run_cell(cell, "cpu", tmp_path, 1)["results"][0]["success"]

    assert success() > 0.5
    with monkeypatch.context() as patch:
        edited(patch, "< 0.15", "< 0.0")
        assert success() == 0
    (tmp_path / cell.folder / "checkpoint.safetensors").unlink()
    monkeypatch.setattr("dtkit.method.optimiser.learning_rate", lambda *step: 0)
    assert success() < 0.5
