"""A study as a zip file or folder of JSON and safetensors: its record, curves and weights.

manifest.json                     {"format": 2, "grokops": version, "runs": {hash: tags}}
study.json                        the record, which holds the spec of every run
runs/HASH/run.safetensors         the curve, spectra and, if the run is unfinished, its state
runs/HASH/grok.safetensors        the weights of the grok step, if they were exported
runs/HASH/stable.safetensors      its most accurate weights, if `@stable` names them or may come to
runs/HASH/probes.safetensors      what probes have measured, if any have
"""

import re

from pydantic import BaseModel

MANIFEST, RECORD = "manifest.json", "study.json"
WEIGHTS = ("grok", "stable")  # each is also the label of the checkpoint that it is imported as
MEMBER = re.compile(
    r"manifest\.json|study\.json|runs/[0-9a-f]{16}/(run|grok|stable|probes)\.safetensors"
)


ARCHIVE_FORMAT = 2
CARRIED_TAGS = ("version.", "commit", "mlflow.source.git.commit")


class Manifest(BaseModel):
    format: int
    grokops: str
    runs: dict[str, dict[str, str]]
