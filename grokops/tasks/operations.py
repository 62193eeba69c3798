"""Binary operations as tasks: arithmetic mod p and products of permutations.

The operations are those of Power et al. (arXiv:2201.02177).
"""

import itertools
from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from grokops.plugins.interfaces import Task

Ints = NDArray[np.int64]


class Operation(Task):
    """A task whose inputs are two tokens, a and b, and whose label is the result of a ∘ b."""

    @abstractmethod
    def results(self) -> Ints:
        """Return the table whose entry [a, b] is the result, or -1 where there is no result."""

    @abstractmethod
    def symbols(self) -> list[str]:
        """Return what each token, and each class, stands for."""

    def examples(self) -> tuple[Ints, ...]:
        results = self.results()
        return np.argwhere(results >= 0), results[results >= 0]


class Modular(Operation):
    modulus: int

    @abstractmethod
    def apply(self, x: Ints, y: Ints) -> Ints:
        """Return the result before it is reduced mod p."""

    def results(self) -> Ints:
        return self.apply(*np.indices((self.modulus, self.modulus))) % self.modulus

    def symbols(self) -> list[str]:
        return [str(k) for k in range(self.modulus)]

    def inverse(self, y: Ints) -> Ints:
        return np.array([0] + [pow(k, -1, self.modulus) for k in range(1, self.modulus)])[y]


class Add(Modular):
    def apply(self, x: Ints, y: Ints) -> Ints:
        return x + y


class Subtract(Modular):
    def apply(self, x: Ints, y: Ints) -> Ints:
        return x - y


class Multiply(Modular):
    def apply(self, x: Ints, y: Ints) -> Ints:
        return x * y


class Divide(Modular):
    def apply(self, x: Ints, y: Ints) -> Ints:
        return x * self.inverse(y)

    def results(self) -> Ints:
        results = super().results()
        results[:, 0] = -1
        return results


class DivideOrSubtract(Modular):
    def apply(self, x: Ints, y: Ints) -> Ints:
        return np.where(y % 2 == 1, x * self.inverse(y), x - y)


class Squares(Modular):
    def apply(self, x: Ints, y: Ints) -> Ints:
        return x**2 + y**2


class Quadratic(Modular):
    def apply(self, x: Ints, y: Ints) -> Ints:
        return x**2 + x * y + y**2


class QuadraticX(Modular):
    def apply(self, x: Ints, y: Ints) -> Ints:
        return x**2 + x * y + y**2 + x


class Cubic(Modular):
    def apply(self, x: Ints, y: Ints) -> Ints:
        return x**3 + x * y


class CubicY(Modular):
    def apply(self, x: Ints, y: Ints) -> Ints:
        return x**3 + x * y**2 + y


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
