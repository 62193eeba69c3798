"""MLflow's server as `grokops ui` runs it, through MLflow's `mlflow.app` entry point.

A link's mode lasts only until the next click, and a new browser's own is the one for language
models. So the page gives a new browser the settings that its user would otherwise have to choose.
"""

from pathlib import Path

_FIRST_VISIT = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
</script>"""


def create_app() -> object:
    from mlflow import server
    from mlflow.server.fastapi_app import app

    page = Path(str(server.app.static_folder), "index.html").read_text(encoding="utf-8")
    server.app.view_functions["serve"] = lambda: page.replace("</head>", f"{_FIRST_VISIT}</head>")
    return app
