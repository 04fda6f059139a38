import os
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import torch

import dtkit as dt
from dtkit.show.experiment import BUDGETS

hypothesis.settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """No test touches the user's cache or a real host."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DTKIT_CACHE", str(folder))
        patch.setenv("DTKIT_QUIET", "1")
        patch.setenv("MINARI_DATASETS_PATH", str(folder / "minari"))
        yield folder


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DTKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def reference():
    """Slices of the public datasets, which are not ours to commit. docs/architecture.md lists them."""
    folder = Path(os.environ.get("DTKIT_REFERENCE_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("set DTKIT_REFERENCE_DATA to the folder of reference files")
    return folder


@pytest.fixture(scope="session")
def lift(shared_cache):
    return dt.load("lift-mixed", scale=BUDGETS["tiny"].scale)


@pytest.fixture(scope="session")
def lift_policy(lift):
    return dt.train(dt.relabel(lift, dt.SuccessBonus()), dt.Config(steps=60, width=32, layers=1))


@pytest.fixture(scope="session")
def toy():
    """Arrays with no simulator. An episode's action is its return's sign, times the first observation."""
    rng = np.random.default_rng(0)
    observations = [rng.uniform(-1, 1, (rng.integers(5, 15), 3)) for _ in range(40)]
    signs = [(-1) ** index for index in range(40)]
    actions = [sign * seen[:, :1] * [1, 0.5] for sign, seen in zip(signs, observations, strict=True)]
    rewards = [np.r_[np.zeros(len(seen) - 1), sign] for sign, seen in zip(signs, observations, strict=True)]
    return dt.Dataset.from_arrays(observations, actions, rewards)
