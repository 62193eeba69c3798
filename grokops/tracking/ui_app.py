"""MLflow's server as `grokops ui` runs it, through MLflow's `mlflow.app` entry point.

It stands behind a token, and lacks MLflow's assistant, which can run shell commands.

A link's mode lasts only until the next click, and a new browser's own is the one for language
models. So the page gives a new browser the mode that its user would otherwise have to choose.
"""

import os
from pathlib import Path

from grokops.tracking.ui_guard import Guard
from grokops.tracking.ui_token import FILE_VARIABLE

_SETTINGS = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
localStorage["mlflow.assistant.panelOpen_v1"] = "false";
</script>
<style>[data-assistant-ui] { display: none !important }</style>"""


def create_app() -> Guard:
    from mlflow import server
    from mlflow.server.assistant.api import assistant_router
    from mlflow.server.fastapi_app import create_fastapi_app

    page = Path(str(server.app.static_folder), "index.html").read_text(encoding="utf-8")
    server.app.view_functions["serve"] = lambda: page.replace("</head>", f"{_SETTINGS}</head>")
    assistant_router.routes.clear()
    return Guard(create_fastapi_app(), Path(os.environ[FILE_VARIABLE]))
