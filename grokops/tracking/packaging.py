"""Weights as an MLflow model that loads and serves without grokops."""

import functools
import tempfile
from importlib.metadata import version
from pathlib import Path

import mlflow.pytorch
import numpy as np
import torch
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from grokops.models import build_model
from grokops.specs.model import ModelSpec
from grokops.specs.run import RunSpec
from grokops.specs.task import TaskSpec
from grokops.tasks import splits, symbols
from grokops.training.jobs import Arrays

_PROGRAM = "data/model.pt2"


@functools.lru_cache(maxsize=8)
def _template(
    task: TaskSpec, model: ModelSpec
) -> tuple[dict[str, bytes], torch.export.ExportedProgram, torch.nn.Module]:
    """Tracing takes seconds, so each architecture is traced once and then given other weights."""
    inputs = Schema([TensorSpec(np.dtype(np.int64), (-1, 2))])
    outputs = Schema([TensorSpec(np.dtype(np.float32), (-1, task.vocabulary))])
    with tempfile.TemporaryDirectory() as folder:
        mlflow.pytorch.save_model(
            build_model(RunSpec.model_construct(task=task, model=model)).eval(),
            folder,
            serialization_format="pt2",  # a pickle would need grokops to load
            input_example=np.array([[0, 1], [1, 1], [1, 0]]),  # one row would fix the batch size
            signature=ModelSignature(inputs, outputs),
            # Inferring these takes 13 s, and pins torch to this machine's build.
            pip_requirements=[f"{n}=={version(n).partition('+')[0]}" for n in ("torch", "numpy")],
            metadata={"task": task.name, "symbols": symbols(task)},
        )
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        program = torch.export.load(Path(folder, _PROGRAM))
    return files, program, program.module()  # which shares the program's parameters


def package_model(spec: RunSpec, weights: Arrays) -> tuple[dict[str, bytes], float]:
    """The model's files, and the exported program's accuracy on the test set."""
    files, program, module = _template(spec.task, spec.model)
    pairs, labels = map(torch.tensor, splits(spec.task)["test"])
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        for name, parameter in program.named_parameters():
            parameter.copy_(torch.tensor(weights[name]))
        torch.export.save(program, Path(folder, "model.pt2"))
        predictions = torch.cat([module(part).argmax(-1) for part in pairs.split(20_000)])
        accuracy = (predictions == labels).double().mean().item()
        return files | {_PROGRAM: Path(folder, "model.pt2").read_bytes()}, accuracy
