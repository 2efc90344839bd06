"""Least squares on plain lists."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence

Vector = Sequence[float]


def dot(a: Vector, b: Vector) -> float:
    return float(sum(map(operator.mul, a, b)))


def slope(y: Vector, x: Vector) -> float:
    """Of the best line through the origin, and 0 if `x` is all zeros."""
    square = dot(x, x)
    return dot(x, y) / square if square else 0.0


def minus(y: Vector, factor: float, x: Vector) -> list[float]:
    return [a - factor * b for a, b in zip(y, x)]


def scaled(shape: Vector, total: float) -> list[float]:
    factor = total / sum(shape)
    return [factor * value for value in shape]


class Controls:
    """Columns whose influence is to be taken out of others."""

    def __init__(self, columns: Iterable[Vector]) -> None:
        self._orthogonal: list[Vector] = []
        for column in columns:
            if any(rest := self.remove(column)):
                self._orthogonal.append(rest)

    def __len__(self) -> int:
        return len(self._orthogonal)

    def remove(self, column: Vector) -> list[float]:
        """What the controls cannot predict: exact zeros, if that is only rounding error."""
        rest = list(column)
        for axis in self._orthogonal:
            rest = minus(rest, slope(rest, axis), axis)
        return rest if dot(rest, rest) > 1e-12 * dot(column, column) else [0.0] * len(rest)


def fit(y: Vector, columns: Sequence[Vector]) -> list[float]:
    """The coefficients. A column that the earlier ones predict gets 0."""
    coefficients: list[float] = []
    for last in reversed(range(len(columns))):
        coefficient = slope(y, Controls(columns[:last]).remove(columns[last]))
        coefficients.insert(0, coefficient)
        y = minus(y, coefficient, columns[last])
    return coefficients
