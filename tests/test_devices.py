"""Devices and precision, as far as a machine without a GPU can show."""

import json
from pathlib import Path

import pytest
import torch
from helpers import python, small

import dtkit as dt
from dtkit.method.model import attend, dropout
from dtkit.run import preparing
from dtkit.study.studies import ray_request
from dtkit.support import devices
from dtkit.support.workers import Pool


def test_a_gpu_that_torch_cannot_start_is_named(monkeypatch, recwarn):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    devices.choose_device("cpu")
    assert not recwarn
    with pytest.warns(UserWarning, match="using the CPU.*580"):
        assert devices.choose_device(None).type == "cpu"


def test_a_study_takes_every_gpu_unless_one_is_named(monkeypatch):
    monkeypatch.setattr(devices, "choose_device", lambda name: torch.device(name or "cuda:0"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [devices.every_device(name) for name in (None, "cuda:1")] == [["cuda:0", "cuda:1"], ["cuda:1"]]
    with Pool(2, processes=False) as pool:
        assert {outcome.result() for _, outcome in pool.run([str.upper, str.lower], ["Ab", "Ab"])} == {"AB", "ab"}


def test_a_ray_cell_fits_the_smallest_gpu_node():
    nodes = [{"CPU": 256}, {"CPU": 64, "GPU": 1}, {"CPU": 16, "GPU": 2}]
    assert ray_request(nodes, 4, None) == {"num_cpus": 2, "num_gpus": 0.25}
    assert ray_request(nodes, 4, "cpu") == ray_request(nodes[:1], 4, None) == {"num_cpus": 1, "num_gpus": 0}
    with pytest.raises(dt.DtkitError, match="cannot run on 'cuda'"):
        ray_request(nodes[:1], 4, "cuda")


@pytest.mark.parametrize("bf16", [False, True])
def test_a_run_records_its_device_and_precision(toy, monkeypatch, tmp_path, bf16):
    monkeypatch.setattr("dtkit.method.optimiser.has_bf16", lambda device: bf16)
    dt.train(toy, small(steps=1, batch=2000), tmp_path, device="cpu")
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["device"], record["precision"]) == ("cpu", "bfloat16" if bf16 else "float32")


@pytest.mark.parametrize("tokens", ["joint", "separate"])
@pytest.mark.parametrize("head", ["flow", "gmm", "mse"])
def test_bf16_rounds_neither_inputs_nor_outputs(lift, tokens, head):
    model = dt.train(lift, small(steps=1, context=2, tokens=tokens, head=head), device="cpu").model
    buffer, _ = preparing.prepare(lift, model, torch.device("cpu"))
    batch, types = model.batch(buffer, buffer.sample(4)), []
    for part in (model.tokens, model.head, model.condition):
        layers = [layer for layer in part.modules() if isinstance(layer, torch.nn.Linear)]
        layers[0 if part is model.tokens else -1].register_forward_hook(lambda *call: types.append(call[2].dtype))
    with torch.autocast("cpu", torch.bfloat16):
        losses = model.losses(batch)
    assert types + [loss.dtype for loss in losses] == [torch.float32] * 5
    assert torch.float64 not in [part.dtype for part in (*buffer.steps, buffer.cumulative, *model.buffers())]


def test_a_users_head_trains_in_float32(toy, monkeypatch):
    head, types = dt.Regression(torch.nn.Linear(16, 2), 2), set()
    monkeypatch.setattr("dtkit.method.optimiser.has_bf16", lambda device: True)
    with torch.nn.modules.module.register_module_forward_hook(
        lambda layer, _, output: types.add(output.dtype) if getattr(layer, "out_features", 0) == 2 else None
    ):
        dt.train(toy, small(steps=1, batch=2000, chunk=1), model=head, device="cpu")
    assert types == {torch.float32}


@pytest.mark.parametrize("rate", [0.05, 0.1, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(1001, 999), rate)
    assert ((dropped == 0).float().mean(), dropped.mean()) == pytest.approx((rate, 1), rel=0.02)


def test_attention_with_dropout_is_torchs_on_average():
    torch.manual_seed(0)
    parts = torch.randn(3, 1, 2, 4, 8).expand(-1, 4000, -1, -1, -1)
    torch.testing.assert_close(attend(*parts, 0.1).mean(0), attend(*parts, 0)[0], atol=0.05, rtol=0)


@pytest.mark.slow
def test_the_gpu_check_runs(tmp_path):
    script = Path(__file__).parents[1] / "scripts" / "check_gpu.py"
    done = python(script, "--device", "cpu", "--tiny", "--out", tmp_path / "rows.md")
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "rows.md").read_text().count("agrees") == 5


@pytest.mark.slow
def test_the_gpu_scores_run_with_no_network_and_no_notebook_libraries(tmp_path, monkeypatch):
    for name in ("plotly", "IPython", "papermill", "robomimic"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    script = Path(__file__).parents[1] / "scripts" / "gpu_scores.py"
    done = python(script, "--device", "cpu", "--tiny", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "out" / "scores.txt").read_text().count("of 2, return") == 3
    assert len(list(tmp_path.glob("out/*/results.csv"))) == 3
