import json
import os
import sys
import urllib.request
from pathlib import Path

import pytest
import torch

import grokops
from grokops.api.status import list_models
from grokops.storage.location import Location
from tests import lab
from tests.faults import processes as p

pytestmark = pytest.mark.slow


def test_mlflow_serves_the_champion(finished, tmp_path):
    models = list_models(Location.of(finished))["models"]
    champion, port = (
        next(entry for entry in models if "champion" in entry["aliases"]),
        p.free_port(),
    )
    line = [sys.executable, "-m", "mlflow", "models", "serve", "-m", "models:/tiny@champion"]
    line += ["--env-manager", "local", "--host", "127.0.0.1", "--port", port]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = lab.environment(MLFLOW_TRACKING_URI=Location.of(finished).uri, PATH=path)
    pairs = [[3, 4], [10, 0]]
    with p.running(line, tmp_path / "log", port, env=variables, cwd=tmp_path):
        body, kind = json.dumps({"inputs": pairs}).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", body, kind)
        with urllib.request.urlopen(request, timeout=120) as response:
            served = torch.tensor(json.load(response)["predictions"])
    expected = grokops.load_run(champion["run_id"], finished).model("grok")(torch.tensor(pairs))
    assert torch.allclose(served, expected, atol=1e-5)
