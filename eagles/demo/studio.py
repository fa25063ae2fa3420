"""What the demo shows: marbles on podiums, on a patterned floor that fades into a dome of sky."""

import numpy as np

from eagles.demo.shapes import Ball, Disc, Shape, Wall, dot, unit, vector
from eagles.demo.tracer import SUN, SUN_RADIUS, Surface, chart_points, lit
from eagles.maths.colour import linear_from_srgb
from eagles.patterns.pattern import Pattern

DOME_RADIUS = 7.0
HORIZON, ZENITH = vector(0.88, 0.68, 0.58), vector(0.2, 0.36, 0.64)  # linear RGB
SUN_RADIANCE = 22.0
GLOSS = 0.04

# x, y, radius, height, linear RGB
PODIUMS = [
    (0.0, 0.2, 0.72, 0.30, (0.86, 0.80, 0.72)),
    (-1.08, 0.62, 0.36, 0.68, (0.06, 0.30, 0.36)),
    (1.02, -0.38, 0.45, 0.14, (0.85, 0.24, 0.16)),
]
# x, y, height of what it stands on, radius, pattern
MARBLES = [
    (0.0, 0.2, 0.30, 0.56, Pattern("network", 1.0, seed=13)),
    (-1.08, 0.62, 0.68, 0.27, Pattern("trees", 1.1, seed=1)),
    (1.02, -0.38, 0.14, 0.34, Pattern("trees", 0.9, seed=15)),
    (-0.85, -0.55, 0.0, 0.29, Pattern("network", 1.3, seed=6)),
    (0.05, -0.95, 0.0, 0.17, Pattern("trees", 1.4, seed=2)),
    (0.95, 1.05, 0.0, 0.26, Pattern("network", 1.3, seed=8)),
]


def build_studio(detail: int) -> list[Surface]:
    """`detail` is the texels around the largest marble."""

    def grid(shape: Shape, across: float, down: float) -> np.ndarray:  # [3, H, W]
        width, height = max(8, round(across * detail)), max(8, round(down * detail))
        return chart_points(shape, width, height).reshape(3, height, width)

    dome, floor = Ball(vector(0, 0, 0), DOME_RADIUS, hollow=True), Disc(vector(0, 0, 0), DOME_RADIUS)
    floor_points = grid(floor, 2, 2)
    surfaces = [Surface(dome, sky(grid(dome, 1, 0.5)), glows=True), Surface(floor, flooring(floor_points))]
    for x, y, radius, height, colour in PODIUMS:
        lid = Disc(vector(x, y, height), radius)
        for shape, points in (
            (lid, grid(lid, radius / 2, radius / 2)),
            (Wall(lid), grid(Wall(lid), radius, height / 3)),
        ):
            surfaces.append(Surface(shape, stone(points, colour)))
    for x, y, base, radius, pattern in MARBLES:
        ball = Ball(vector(x, y, base + radius), radius)
        surfaces.append(Surface(ball, paint(pattern, grid(ball, 1.8 * radius, 0.9 * radius)), GLOSS))

    surfaces = lit(surfaces)
    haze = smoothstep(1.8, 0.9 * DOME_RADIUS, np.hypot(*floor_points[:2]))[..., None]
    surfaces[1].texture[:] += haze * (HORIZON.T - surfaces[1].texture)
    return surfaces


def smoothstep(start: float, end: float, values: np.ndarray) -> np.ndarray:
    share = ((values - start) / (end - start)).clip(0, 1)
    return share * share * (3 - 2 * share)


def paint(pattern: Pattern, points: np.ndarray) -> np.ndarray:  # [3, H, W] -> [H, W, 3] linear RGB
    return np.ascontiguousarray(linear_from_srgb(pattern.at(points)))


def sky(points: np.ndarray) -> np.ndarray:
    directions = unit(points)
    rise = directions[2, ..., None]
    light = HORIZON.T + smoothstep(0, 0.55, rise) * (ZENITH - HORIZON).T
    clouds = paint(Pattern("network", 0.6, seed=14), directions * vector(1, 1, 4)[..., None])
    light += 0.35 * smoothstep(0, 0.2, rise) * (clouds - light)
    from_sun = np.arccos(dot(directions, SUN).clip(-1, 1))[..., None]
    return light + SUN_RADIANCE * smoothstep(1.3 * SUN_RADIUS, 0.5 * SUN_RADIUS, from_sun)


def flooring(points: np.ndarray) -> np.ndarray:
    return 0.55 * paint(Pattern("trees", 0.42, seed=15), points) + vector(0.33, 0.33, 0.33).T


def stone(points: np.ndarray, colour: tuple[float, float, float]) -> np.ndarray:
    veins = paint(Pattern("network", 0.8, seed=4), points)[..., 1:2]
    return vector(*colour).T * (0.8 + 0.25 * veins)
