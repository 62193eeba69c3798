"""A step of the decoder's presets on one core, beside a plain implementation."""

from benchmarks.steps import compare
from grokops.specs.files import resolve_run


def main() -> None:
    print("\nThe presets")
    for name in ("nanda", "power"):
        plain, ours = compare(resolve_run(name, {}), ["plain", "torch"]).values()
        print(
            f"  {name}: plain {plain * 1e3:.1f} ms, ours {ours * 1e3:.1f} ms, {plain / ours:.2f}×"
        )
