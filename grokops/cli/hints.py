"""A setting typed as a flag gets the form that it should have."""

import difflib
from typing import Any

from typer.core import TyperCommand


class SettingsCommand(TyperCommand):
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
        from grokops.specs.run import RunSpec
        from grokops.specs.suggestions import suggestion
        from grokops.specs.validation import keys_of

        keys = list(keys_of(RunSpec))
        key = name if name in keys else suggestion(name, keys)
        if key is None or value.startswith("--"):
            key, value = "optimizer.lr", "1e-3"
        if self.name == "run":
            return f"{key}={value}"
        return f"seeds=[{value}]" if key == "seed" else f"run.{key}={value}"
