"""The file that holds the probes' measurements of a run."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from grokops.probes.readings import Readings
from grokops.storage.files import decode_arrays, encode_arrays


def encode_readings(readings: Mapping[str, Readings]) -> bytes:
    arrays: dict[str, Any] = {}
    for name, one in readings.items():
        arrays[f"{name}/steps"] = np.array(sorted(one.rows), np.int64)
        arrays[f"{name}/landmarks"] = np.array(sorted(one.landmarks), np.int64)
        for key in one.keys:
            arrays[f"{name}/at/{key}"], arrays[f"{name}/values/{key}"] = one.series(key)
    about = {name: [one.version, one.final, one.fault, one.keys] for name, one in readings.items()}
    return encode_arrays(arrays, json.dumps(about))


def decode_readings(data: bytes) -> dict[str, Readings]:
    arrays, text = decode_arrays(data)
    readings = {}
    for name, (version, final, fault, keys) in json.loads(text).items():
        rows: dict[int, dict[str, Any]] = {step: {} for step in arrays[f"{name}/steps"].tolist()}
        for key in keys:
            steps, values = arrays[f"{name}/at/{key}"].tolist(), arrays[f"{name}/values/{key}"]
            for step, value in zip(steps, values, strict=True):
                rows[step][key] = value
        # A file that does not list its landmarks needs none of its steps measured again.
        landmarks = arrays.get(f"{name}/landmarks", arrays[f"{name}/steps"]).tolist()
        readings[name] = Readings(version, final, rows, fault, frozenset(landmarks))
    return readings
