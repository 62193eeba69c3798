"""The runs that are timed, at the paper's sizes and with GeomDR on from the first step."""

from typing import Any

ON = {"start": 0, "ramp": 0}
CASES: dict[str, dict[str, Any]] = {
    "transformer-div": {"regularizer": ON},
    "transformer-perm": {"task": {"name": "perm"}, "regularizer": ON | {"d_star": 16}},
    "mlp-add": {"task": {"name": "add"}, "model": {"kind": "mlp"}, "regularizer": ON},
}
