"""Files hold a user's reward and model by name, and still tell an edited one from the one that was trained."""

import pytest
from helpers import small
from torch import nn

import dtkit as dt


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
    "a layer's setting": "model = nn.LeakyReLU({gain})",
}


@pytest.mark.parametrize("source", MODELS.values(), ids=MODELS)
def test_an_edited_model_is_not_given_the_old_run(toy, source, tmp_path):
    def written(gain):
        exec(source.format(gain=gain), names := {"nn": nn, "__name__": "__main__"})  # as in a notebook
        return names["model"]

    first = dt.train(toy, small(steps=2), tmp_path, model=written(1))
    assert dt.train(toy, small(steps=2), tmp_path, model=written(1)).log == first.log
    assert dt.load_policy(tmp_path, model=written(1)).log == first.log
    with pytest.raises(dt.DtkitError, match="different run"):
        dt.train(toy, small(steps=2), tmp_path, model=written(-1))
    with pytest.raises(dt.DtkitError, match="has changed"):
        dt.load_policy(tmp_path, model=written(-1))
