"""Operations mod p, from Power et al. (arXiv:2201.02177)."""

from abc import abstractmethod

import numpy as np

from grokops.tasks.operation import Ints, Operation


class Modular(Operation):
    modulus: int

    @abstractmethod
    def apply(self, x: Ints, y: Ints) -> Ints:
        """Before it is reduced mod p."""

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
