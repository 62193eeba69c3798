import json
import os
import re
import shutil
import sys
import urllib.request
from pathlib import Path

import pytest
import torch
from playwright.sync_api import sync_playwright

import grokops
from grokops.api import chores
from grokops.tracking.location import Location
from tests import lab
from tests.faults import processes as p

pytestmark = pytest.mark.slow


def test_mlflow_serves_the_champion(finished, tmp_path):
    models = chores.list_models(Location.of(finished))["models"]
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


def test_the_printed_link_shows_both_arms_curves(finished, tmp_path):
    browser_path, port = shutil.which("chromium") or shutil.which("google-chrome"), p.free_port()
    assert browser_path, "this test needs Chromium on the PATH"
    link = lab.command("status", "tiny", "--store", finished).stdout.partition(
        "http://127.0.0.1:5000"
    )[2]
    address = f"http://127.0.0.1:{port}"
    line = [*lab.GROKOPS, "ui", "--store", finished, "--port", port]
    without_docker = lab.environment(PATH=str(tmp_path))
    with (
        p.running(line, tmp_path / "log", port, env=without_docker),
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=browser_path).new_page()
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.set_default_timeout(120_000)
        page.goto(address + link.split()[0])
        page.get_by_role("link", name="test/acc").click()
        page.locator(".scatterlayer .trace path.js-line").nth(3).wait_for(state="attached")
        legend = re.findall(
            r"^(\w+) .* seed=(\d) \(test/acc\)$", page.inner_text("body"), re.MULTILINE
        )
    assert sorted(legend) == [(arm, seed) for arm in ("baseline", "geomdr") for seed in "12"]
