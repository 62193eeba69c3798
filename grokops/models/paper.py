"""What the rest of grokops needs to know about the GeomDR paper's two networks.

Specs use these traits while they are validated and read, so this file does not load torch.
"""

from collections.abc import Mapping
from typing import Any

from grokops.specs.model import ModelSpec, ModelTraits
from grokops.specs.overrides import Document


class TransformerTraits(ModelTraits):
    noun = "A Transformer"
    is_papers = True
    rows_per_example = 2

    def run_defaults(self, given: Mapping[str, Any], permutes: bool) -> Document:
        if not permutes:
            return {}
        return {
            "model": {"width": 64, "depth": 3, "feedforward": 128},
            "optimizer": {"lr": 3e-4, "weight_decay": 1.0},
        }


class MLPTraits(ModelTraits):
    noun = "An MLP"
    is_papers = True

    def run_defaults(self, given: Mapping[str, Any], permutes: bool) -> Document:
        sizes = {"width": 256, "embedding": 16} if permutes else {"width": 128}
        if not self.unused(given):
            sizes["feedforward"] = given.get("width", sizes["width"])
        return {"steps": 500_000, "model": sizes | {"depth": 3}}

    def geomdr_defaults(self) -> Document:
        return {"d_star": 16, "start": 2000, "ramp": 333}

    def unused(self, given: Mapping[str, Any]) -> dict[str, str]:
        has_one_matrix = str(given.get("block", "post-single")).endswith("single")
        return {"feedforward": "blocks with two matrices"} if has_one_matrix else {}

    def first_layer_rank(self, model: ModelSpec) -> int | None:
        """Return the highest rank that h₀ can have if it is a linear function of two embeddings."""
        return 2 * model.embedding if model.input == "linear" else None
