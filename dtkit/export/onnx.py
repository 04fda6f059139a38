"""A trained model as ONNX, with its scaling inside. docs/runs.md describes the inputs."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dtkit.method.inputs import Steps
from dtkit.support.errors import DtkitError, require
from dtkit.support.files import atomic

OPTIONAL = ("ahead", "now")


def _each_row(values: Tensor, rows: Tensor) -> Tensor:
    """An input that is left out has one row, which serves the whole batch."""
    return values[rows.minimum(torch.arange(values.shape[0])[-1])]


class Exported(nn.Module):
    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy
        self.networks = nn.ModuleDict(policy.networks)
        self.temperature = policy.choose_temperature(None)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        policy, model = self.policy, self.policy.model
        time, return_to_go = inputs["steps"], inputs["return_to_go"]
        seen = [policy.up_to_date(inputs["observations"]) if policy.up_to_date else inputs["observations"]]
        if model.problem.tasks:
            seen.append(inputs["task"])
        if model.encoder:
            seen.append(model.encoder(inputs["pictures"].flatten(0, 1)).unflatten(0, time.shape))
        previous = inputs.get("previous_actions", return_to_go.new_zeros(*time.shape, model.problem.actions))
        window = Steps(torch.cat(seen, -1), previous, return_to_go, time)
        chunks = policy.plan(window, inputs.get("target"), inputs.get("noise"), self.temperature)
        if hand := model.inputs.hand:
            rows = torch.arange(time.shape[0])
            ahead, latest = (_each_row(inputs[name], rows) for name in OPTIONAL)
            goals = chunks[rows, ahead]
            planned_at = hand.body.pose(window.observation[:, -1])
            now = torch.where(ahead[:, None] == 0, planned_at, hand.body.pose(latest))
            return model.inputs.followed(goals, planned_at, now)[:, None]
        actions = chunks[:, : model.config.execute]
        return actions.argmax(-1) + model.problem.first_choice if model.problem.discrete else actions

    def example(self) -> dict[str, Tensor]:
        model = self.policy.model
        size, problem = (2, model.config.context), model.problem
        inputs = {
            "observations": torch.zeros(*size, problem.observations),
            "return_to_go": torch.zeros(size),
            "steps": torch.arange(model.config.context).repeat(2, 1),
        }
        if model.inputs.reads_previous:
            inputs["previous_actions"] = torch.zeros(*size, problem.actions)
        if problem.tasks:
            inputs["task"] = torch.zeros(*size, len(problem.tasks))
        if problem.cameras:
            inputs["pictures"] = torch.zeros(*size, problem.cameras, *problem.picture, 3, dtype=torch.uint8)
        if "correction" in self.networks:
            inputs["target"] = torch.zeros(2)
        if self.temperature > 0:
            inputs["noise"] = torch.zeros(2, model.head.noise_size)
        if model.inputs.hand:
            inputs |= {"ahead": torch.zeros(2, dtype=torch.int64), "now": torch.zeros(2, problem.observations)}
        return inputs


def export(policy: Any, path: Path) -> Path:
    """`policy` is a `Policy` on the CPU."""
    require("onnxscript", "onnx")
    from onnxscript import ir

    exported = Exported(policy).eval()
    inputs = exported.example()
    batch = torch.export.Dim("batch")
    sizes = {name: torch.export.Dim(f"batch_of_{name}") for name in OPTIONAL}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # all about torch's own insides
            program = torch.onnx.export(
                exported,
                kwargs={"inputs": inputs},
                input_names=list(inputs),
                output_names=["actions"],
                dynamic_shapes={"inputs": {name: {0: sizes.get(name, batch)} for name in inputs}},
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise DtkitError(f"torch could not export this model: {error.__cause__ or error}") from error
    assert program
    graph = program.model.graph
    for value in graph.inputs:
        if value.name in OPTIONAL:  # an input that has a stored value may be left out
            value.const_value = ir.tensor(inputs[value.name][:1].numpy(), name=value.name)
            graph.register_initializer(value)
    parts: list[Any] = [*graph.all_nodes(), *graph.inputs, *graph.initializers.values(), graph]
    for part in parts:
        part.metadata_props.clear()  # stack traces, with the paths of this machine
    about = {"keys": policy.keys, "default_target": policy.default_target, "tasks": policy.model.problem.tasks}
    program.model.metadata_props.update({name: json.dumps(value) for name, value in about.items()})
    with atomic(path) as draft:
        program.save(draft, external_data=False)
    return path
