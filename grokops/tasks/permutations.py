"""Operations in the group S_n, whose members are numbered in lexicographic order."""

import itertools

import numpy as np

from grokops.tasks.operation import Ints, Operation


class Compose(Operation):
    """σ ∘ τ, where (σ ∘ τ)(i) = σ(τ(i))."""

    degree: int

    def members(self) -> Ints:
        return np.array(list(itertools.permutations(range(self.degree))))

    def results(self) -> Ints:
        members, digits = self.members(), self.degree ** np.arange(self.degree)[::-1]
        return np.searchsorted(members @ digits, members[:, members] @ digits)

    def symbols(self) -> list[str]:
        return ["".join(map(str, images)) for images in self.members()]


class Conjugate(Compose):
    """σ ∘ τ ∘ σ⁻¹."""

    def results(self) -> Ints:
        product = super().results()
        inverse = product.argmin(axis=1)  # the identity is number 0
        return np.asarray(product[product, inverse[:, None]])


class Sandwich(Compose):
    """σ ∘ τ ∘ σ."""

    def results(self) -> Ints:
        product = super().results()
        return np.asarray(product[product, np.arange(len(product))[:, None]])
