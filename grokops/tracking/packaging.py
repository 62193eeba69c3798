"""Packaging weights as an MLflow model that can be loaded and served without grokops."""

import functools
import io
import tempfile
import warnings
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import version
from pathlib import Path

import mlflow.pytorch
import numpy as np
import torch
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec
from torch import Tensor, nn

from grokops.errors import cause_of
from grokops.losses import as_logits
from grokops.models.building import build_model, load_model
from grokops.plugins.isolation import undisturbed
from grokops.specs.model import ModelSpec
from grokops.specs.run import RunSpec
from grokops.specs.task import TaskSpec
from grokops.tasks import splits, symbols
from grokops.updates.layout import initial_state
from grokops.updates.state import Arrays

_PROGRAM = "data/model.pt2"
_PIECE = 20_000
Traced = tuple[dict[str, bytes], torch.export.ExportedProgram, nn.Module]


class _TwoLogits(nn.Module):
    """A wrapper that gives a binary classifier two logits, even if it outputs only one."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.model(inputs)
        return as_logits(outputs[:, None] if outputs.ndim == 1 else outputs)


def _trace(spec: RunSpec, model: nn.Module) -> Traced:
    shape, known = spec.task.shape, splits(spec.task, spec.seed)["train"].inputs
    inputs = Schema([TensorSpec(known.dtype, (-1, shape.length))])
    outputs = Schema([TensorSpec(np.dtype(np.float32), (-1, shape.classes))])
    with tempfile.TemporaryDirectory() as folder, spec.model.calling(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*_flat_weights")  # about torch's own LSTM
        mlflow.pytorch.save_model(
            (
                _TwoLogits(model)
                if shape.classes == 2 and not spec.model.traits.is_papers
                else model
            ).eval(),
            folder,
            serialization_format="pt2",  # a pickle would need grokops to load
            input_example=np.resize(known, (3, shape.length)),  # one row would fix the batch size
            signature=ModelSignature(inputs, outputs),
            # Inferring these takes 13 s, and pins torch to this machine's build.
            pip_requirements=[f"{n}=={version(n).partition('+')[0]}" for n in ("torch", "numpy")],
            metadata={"task": spec.task.short_name, "symbols": symbols(spec.task)},
        )
        program = torch.export.load(Path(folder, _PROGRAM))
        for part in program.graph_module.modules():
            for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
                node.meta.pop("stack_trace", None)  # the stack trace holds local file paths
        torch.export.save(program, Path(folder, _PROGRAM))
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return files, program, program.module()  # the module shares the program's parameters


@functools.lru_cache(maxsize=8)
def _template(task: TaskSpec, model: ModelSpec) -> Traced:
    spec = RunSpec.model_construct(task=task, model=model)
    return _trace(spec, build_model(spec))


def _traced(spec: RunSpec, weights: Arrays) -> tuple[dict[str, bytes], nn.Module]:
    """Return the files and the module of the exported model with these weights.

    Tracing takes seconds, so a built-in model is traced once and then given other weights. A user's
    model is traced every time, as it may hold more than weights, such as a constant drawn from its
    seed.
    """
    if not spec.model.built_in:
        files, _, module = _trace(spec, load_model(spec, weights))
        return files, module
    files, program, module = _template(spec.task, spec.model)
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        for name, tensor in (*program.named_parameters(), *program.named_buffers()):
            tensor.copy_(torch.tensor(weights[name.removeprefix("model.")]))
        torch.export.save(program, Path(folder, "model.pt2"))
        return files | {_PROGRAM: Path(folder, "model.pt2").read_bytes()}, module


@undisturbed()
def package_model(spec: RunSpec, weights: Arrays) -> tuple[dict[str, bytes], float]:
    """Return the model's files, and the exported program's accuracy on the test set."""
    files, module = _traced(spec, weights)
    inputs, labels = map(torch.tensor, splits(spec.task, spec.seed)["test"])
    with torch.no_grad():
        predictions = torch.cat([module(part).argmax(-1) for part in inputs.split(_PIECE)])
    return files, (predictions == labels).double().mean().item()


def packaging_fault(spec: RunSpec) -> str | None:
    """Return the reason why a user's model cannot be exported, or None if it can be."""
    try:
        # torch prints the whole graph of a model that it fails to trace.
        with redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):
            package_model(spec, initial_state(spec).weights)
    except Exception as error:  # the user's model and torch.export may raise anything
        return cause_of(error)
    return None
