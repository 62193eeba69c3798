"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

DEFAULT_STORE = Path("mlruns")

Study = Annotated[
    str, Argument(help="A bundled study's name, or a study file.", show_default=False)
]
Overrides = Annotated[
    list[str] | None,
    Argument(
        metavar="[KEY=VALUE]...", help="As in run.steps=5000 or seeds=[0,1].", show_default=False
    ),
]
StoreFolder = Annotated[Path, Option("--store", metavar="DIR", help="The store's folder.")]
TrackingUri = Annotated[
    str | None, Option(metavar="URI", help="An MLflow server to use. Default: MLFLOW_TRACKING_URI.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
Engine = Annotated[
    Literal["auto", "torch", "native"], Option(help="auto: the faster one that fits the run.")
]
Device = Annotated[str, Option(help="cpu, cuda (every GPU), cuda:N or mps.")]
Workers = Annotated[
    int | None,
    Option(min=1, help="Processes. Default: one a core, or one a GPU.", show_default=False),
]
Stages = Annotated[
    list[str] | None,
    Option(
        "--stage", metavar="NAME", help="Only this stage, and those it comes after. Repeatable."
    ),
]
Paper = Annotated[bool, Option("--paper", help="Only the paper's winner and the baseline.")]
Confirm = Annotated[bool, Option("--confirm", help="Also run winner and baseline on fresh seeds.")]
