"""Surfaces that rays can hit. Vectors are float32 [3, ...], with +z up; directions have unit length.

`chart` maps a surface onto the unit square, and `point` is its inverse. A ray that misses has a
distance that is not positive, or is NaN.
"""

import math
from dataclasses import dataclass

import numpy as np

Pair = tuple[np.ndarray, np.ndarray]


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(dot(vectors, vectors))


def vector(*values: float) -> np.ndarray:  # [3, 1]
    return np.array(values, np.float32)[:, None]


def turn(x: np.ndarray, y: np.ndarray) -> np.ndarray:  # [0, 1]
    return np.arctan2(y, x) / math.tau + 0.5


def circle(turns: np.ndarray) -> Pair:
    return -np.cos(math.tau * turns), -np.sin(math.tau * turns)


@dataclass(frozen=True, eq=False)
class Ball:
    centre: np.ndarray  # [3, 1]
    radius: float
    hollow: bool = False  # seen from inside

    def distance(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        offset = self.centre - origins
        middle = dot(offset, directions)
        half_chord = np.sqrt(middle * middle - (dot(offset, offset) - self.radius**2))
        return middle + half_chord if self.hollow else middle - half_chord

    def normal(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) / (-self.radius if self.hollow else self.radius)

    def chart(self, points: np.ndarray) -> Pair:
        x, y, z = (points - self.centre) / self.radius
        return turn(x, y), np.arccos(z.clip(-1, 1)) / math.pi

    def point(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        x, y = circle(u)
        ring = np.sin(math.pi * v)
        return self.centre + self.radius * np.array([ring * x, ring * y, np.cos(math.pi * v)])


@dataclass(frozen=True, eq=False)
class Disc:
    """Level. Its chart gives more room to the middle, where the cameras look."""

    centre: np.ndarray  # [3, 1]
    radius: float

    def distance(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        offset = origins - self.centre
        distance = -offset[2] / directions[2]
        x, y = offset[:2] + distance * directions[:2]
        return distance * (x * x + y * y <= self.radius**2)

    def normal(self, points: np.ndarray) -> np.ndarray:
        return np.broadcast_to(vector(0, 0, 1), points.shape)

    def chart(self, points: np.ndarray) -> Pair:
        u, v = 0.5 + np.arcsinh((points - self.centre)[:2]) / (2 * math.asinh(self.radius))
        return u, v

    def point(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        x, y = np.sinh((2 * np.array([u, v]) - 1) * math.asinh(self.radius))
        return self.centre + np.array([x, y, 0 * x])


@dataclass(frozen=True, eq=False)
class Wall:
    """The side of an upright cylinder, from the floor to the rim of its lid."""

    lid: Disc

    def distance(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        x, y, z = self.lid.centre - origins
        level = 1 - directions[2] ** 2
        middle = x * directions[0] + y * directions[1]
        outside = x * x + y * y - self.lid.radius**2
        # Rays from the floor under the lid meet the far side, or light would leak around the foot.
        distance = (middle - np.copysign(np.sqrt(middle * middle - level * outside), outside)) / level
        return distance * (distance * directions[2] <= z)

    def normal(self, points: np.ndarray) -> np.ndarray:
        return (points - self.lid.centre) * vector(1, 1, 0) / self.lid.radius

    def chart(self, points: np.ndarray) -> Pair:
        x, y, _ = points - self.lid.centre
        return turn(x, y), points[2] / self.lid.centre[2]

    def point(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        x, y = circle(u)
        radius = self.lid.radius
        return self.lid.centre + np.array([radius * x, radius * y, (v - 1) * self.lid.centre[2]])


Shape = Ball | Disc | Wall
