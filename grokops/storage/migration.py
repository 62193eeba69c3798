"""Converting files from format 1 to format 2, and recognising reports that have no file list.

The conversion writes out the defaults that applied in format 1. Migrating a store rewrites its
specs and records. But an archive, a team's server or a read-only store cannot be rewritten, and a
store's snapshots may take gigabytes. So every file is also converted as it is read.
"""

import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from grokops.specs.grok import spelled_out
from grokops.specs.overrides import Document
from grokops.storage.files import Artifacts, DamagedFile, decode_arrays, encode_arrays, header_of


def _upgrade_spec(spec: Document) -> None:
    spec["grok"] = spelled_out(spec["grok"], spec["eval_every"])
    if spec["model"]["kind"] == "mlp":
        spec["model"] = {"input": "linear", "block": "pre"} | spec["model"]


def _spec(data: bytes) -> bytes:
    """Upgrade a spec. Specs have no format number, but only format 1 stores `grok.threshold`."""
    if "threshold" not in (spec := json.loads(data))["grok"]:
        return data
    _upgrade_spec(spec)
    return json.dumps(spec, indent=2).encode()


def _record(data: bytes) -> bytes:
    if (record := json.loads(data))["format"] != 1:
        return data
    tried = (configuration for stage in record["trials"].values() for configuration in stage)
    for configuration in (record["baseline"], *tried, *record["confirmed"].values()):
        _upgrade_spec(configuration["spec"])
    return json.dumps(record | {"format": 2}).encode()


def _snapshot(data: bytes) -> bytes:
    if header_of(data)["format"] != 1:
        return data
    arrays, text = decode_arrays(data)
    history = json.loads(text)
    for stretch in history["stretches"]:
        stretch |= {"revision": 1, "threads": 1, "torch": None} | stretch
        # Revision 1 of the native engine kept the digits that a float32 loss loses.
        stretch["float64_loss"] = (stretch["engine"], stretch["revision"]) == ("native", 1)
    # Early files name a method's tensors OWNER/KEY, without the position and type in front.
    renamed = {
        re.sub(r"^method/(?=[^:/]*/)", "method/000000000:tensor:", name): array
        for name, array in arrays.items()
    }
    return encode_arrays(renamed, json.dumps(history))


_UPGRADES: dict[str, Callable[[bytes], bytes]] = {
    r"spec\.json": _spec,
    r"study\.json": _record,
    r"(state/.*|checkpoints/.*|runs/.*/(run|grok))\.safetensors": _snapshot,
}


def in_present_format(name: str, data: bytes) -> bytes:
    """Return a file's content in the present format. `name` is its path in a run or an archive."""
    for pattern, upgrade in _UPGRADES.items():
        if re.fullmatch(pattern, name):
            # A damaged file is returned unchanged, for its reader to report or recover from.
            with suppress(ValueError, KeyError, TypeError, AttributeError, DamagedFile):
                return upgrade(data)
    return data


class InPresentFormat:
    """A view of a run's files that converts each to the present format as it is read."""

    def __init__(self, artifacts: Artifacts) -> None:
        self._artifacts = artifacts

    def read(self, name: str) -> bytes | None:
        data = self._artifacts.read(name)
        return data and in_present_format(name, data)

    def on_disk(self, name: str) -> AbstractContextManager[Path | None]:
        """Lend the file as it is stored. This is for traces, which need no conversion."""
        return self._artifacts.on_disk(name)

    def write(self, name: str, data: bytes) -> None:
        self._artifacts.write(name, data)

    def names(self, folder: str) -> list[str]:
        return self._artifacts.names(folder)

    def remove(self, name: str) -> None:
        self._artifacts.remove(name)


_MARKS = {
    "report": {
        "report.html": r">Report by grokops \S+</p>\s</body>",
        "report.md": r"\n- Report by grokops \S+\s\Z",
        "tables.tex": r"\A% Needs \\usepackage\{booktabs,graphicx\}\. Each table is scaled down",
        "runs.csv": r"\Astages,arm,configuration,",
        "trials.csv": r"\Astage,arm,configuration,",
    },
    "analysis": {"probes.csv": r"\Astep(,probe/|,run_id,|\n)"},
}


def unlisted_files(folder: Path, kind: str) -> list[str]:
    """Return the files that an earlier grokops wrote to the folder without listing them.

    They are recognised by their content. `kind` is `report` or `analysis`.
    """
    texts = {
        name: path.read_text(encoding="utf-8", errors="replace")
        for name in _MARKS[kind]
        if (path := folder / name).is_file()
    }
    pages = {name: text for name, text in texts.items() if re.search(_MARKS[kind][name], text)}
    figures = re.findall(r"\]\(figures/([\w-]+)\.png\)", pages.get("report.md", ""))
    if "probes.csv" in pages:
        figures = ["progress", "frequencies", "circles"]
    images = (f"figures/{name}.{suffix}" for name in figures for suffix in ("png", "pdf"))
    return [*pages, *(name for name in images if (folder / name).is_file())]
