"""The arguments and flags that several commands share."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option
from typer.core import TyperCommand

lazy from grokops.specs.run import RunSpec
lazy from grokops.specs.validation import keys_of, suggestion

DEFAULT_STORE = Path("mlruns")

Study = Annotated[
    str, Argument(help="A bundled study's name, or a study file.", show_default=False)
]
Overrides = Annotated[
    list[str] | None,
    Argument(
        metavar="[KEY=VALUE]...",
        help="Settings to override, as in run.steps=5000 or seeds=[0,1].",
        show_default=False,
    ),
]
StoreFolder = Annotated[Path, Option("--store", metavar="DIR", help="The store's folder.")]
TrackingUri = Annotated[
    str | None, Option(metavar="URI", help="An MLflow server to use. Default: MLFLOW_TRACKING_URI.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
Engine = Annotated[
    Literal["auto", "torch", "native"],
    Option(help="auto picks the faster engine that supports the run."),
]
Device = Annotated[str, Option(help="cpu, cuda (every GPU), cuda:N or mps.")]
Workers = Annotated[
    int | None,
    Option(min=1, help="Worker processes. Default: one per core or GPU.", show_default=False),
]
Stages = Annotated[
    list[str] | None,
    Option("--stage", metavar="NAME", help="Run only this stage and those it needs. Repeatable."),
]
Paper = Annotated[bool, Option("--paper", help="Run only the paper's winner and the baseline.")]
Confirm = Annotated[
    bool, Option("--confirm", help="Also run the winner and the baseline on fresh seeds.")
]


class SettingsCommand(TyperCommand):
    """A command that answers an unknown flag, such as `--lr`, with the key=value form to use."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = [flag for parameter in self.get_params(ctx) for flag in parameter.opts]
        for word, following in zip(args, [*args[1:], "VALUE"], strict=False):
            flag, _, value = word.partition("=")
            if word == "--":
                break
            if flag.startswith("--") and not difflib.get_close_matches(flag, flags, cutoff=0.8):
                example = self._example(flag[2:].replace("-", "_"), value or following)
                ctx.fail(f"No such option: {flag}. Settings are key=value words, as in {example}")
        return super().parse_args(ctx, args)

    def _example(self, name: str, value: str) -> str:
        keys = list(keys_of(RunSpec))
        key = name if name in keys else suggestion(name, keys)
        if key is None or value.startswith("--"):
            key, value = "optimizer.lr", "1e-3"
        if self.name == "run":
            return f"{key}={value}"
        return f"seeds=[{value}]" if key == "seed" else f"run.{key}={value}"
