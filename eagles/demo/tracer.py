"""A ray tracer. Diffuse light looks the same from everywhere, so it is traced once, into textures."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from eagles.demo.shapes import Shape, dot, unit, vector

SUN = unit(vector(-0.72, -0.3, 0.66))  # towards it
SUN_RADIUS = 0.17  # radians: a soft box
SUNLIGHT = vector(1.0, 0.92, 0.78)  # on a white surface that faces it
FIRST_GUESS_OF_SKYLIGHT = 0.35
LIGHT_RAYS = 48  # a texel, to the sun and again to the sky
TEXELS_A_LIGHT_SAMPLE = 4  # each way
BATCH = 16384  # rays; a batch stays in the cache
CLEARANCE = 1e-3  # keeps a ray from hitting the surface it leaves


@dataclass(frozen=True, eq=False)
class Surface:
    shape: Shape
    texture: np.ndarray  # [H, W, 3] float32 linear RGB over the shape's chart: albedo, or once lit, radiance
    gloss: float = 0.0  # the share of light mirrored head on
    glows: bool = False  # the texture is radiance from the start


def chart_points(shape: Shape, width: int, height: int) -> np.ndarray:  # [3, H * W]
    u, v = np.meshgrid(
        np.linspace(0, 1, width, dtype=np.float32), np.linspace(0, 1, height, dtype=np.float32)
    )
    return shape.point(u.ravel(), v.ravel())


def nearest_hits(
    surfaces: Sequence[Surface], origins: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The index of the surface that each ray meets, and how far off. The first must enclose all the rays."""
    with np.errstate(invalid="ignore", divide="ignore"):
        nearest = np.fmax(surfaces[0].shape.distance(origins, directions), 0)
        indices = np.zeros(len(nearest), np.int8)
        for index, surface in enumerate(surfaces[1:], 1):
            distance = surface.shape.distance(origins, directions)
            nearer = (distance > 0) & (distance < nearest)
            np.copyto(nearest, distance, where=nearer)
            np.copyto(indices, index, where=nearer)
    return indices, nearest


def radiance(
    surfaces: Sequence[Surface], origins: np.ndarray, directions: np.ndarray, reflect: bool = True
) -> np.ndarray:  # [3, N]
    """The light that arrives at the origins ([3, N] or [3, 1]) from the directions."""
    light = np.empty_like(directions)
    for batch in batches(directions.shape[1]):
        starts = origins if origins.shape[1] == 1 else origins[:, batch]
        light[:, batch] = trace_batch(surfaces, starts, directions[:, batch], reflect)
    return light


def batches(count: int) -> Iterator[slice]:
    return (slice(start, start + BATCH) for start in range(0, count, BATCH))


def trace_batch(
    surfaces: Sequence[Surface], origins: np.ndarray, directions: np.ndarray, reflect: bool
) -> np.ndarray:
    indices, distances = nearest_hits(surfaces, origins, directions)
    # Sorted by surface, each one's hits are a slice.
    order = indices.argsort(kind="stable")
    ends = indices[order].searchsorted(np.arange(len(surfaces)), side="right")
    points = (origins + distances * directions).take(order, axis=1)
    light, normals, gloss = np.empty_like(points), np.empty_like(points), np.empty_like(distances)
    for surface, start, end in zip(surfaces, [0, *ends], ends):
        if start < end:
            u, v = surface.shape.chart(points[:, start:end])
            height, width = surface.texture.shape[:2]
            x, y = u[None] * (width - 1), v[None] * (height - 1)
            texels = cv2.remap(surface.texture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            light[:, start:end] = texels[0].T
            normals[:, start:end] = surface.shape.normal(points[:, start:end])
            gloss[start:end] = surface.gloss

    if reflect and len(glossy := np.flatnonzero(gloss)):
        incoming, normals = directions.take(order[glossy], axis=1), normals.take(glossy, axis=1)
        facing = -dot(incoming, normals)
        starts = points.take(glossy, axis=1) + CLEARANCE * normals
        mirrored = trace_batch(surfaces, starts, unit(incoming + 2 * facing * normals), reflect=False)
        fresnel = gloss[glossy] + 0.5 * (1 - facing.clip(0, 1)) ** 4
        light[:, glossy] += fresnel * (mirrored - light.take(glossy, axis=1))

    original_order = np.empty_like(order)
    original_order[order] = np.arange(len(order))
    return light.take(original_order, axis=1)


def lit(surfaces: Sequence[Surface]) -> list[Surface]:
    """Turns albedo into radiance: sunlight with soft shadows, skylight, and one bounce."""
    rng = np.random.default_rng(0)

    def sunlight(points: np.ndarray, normals: np.ndarray, scatter: np.ndarray) -> np.ndarray:
        directions = unit(SUN + SUN_RADIUS * scatter)
        unblocked = [
            nearest_hits(surfaces, points[:, batch], directions[:, batch])[0] == 0
            for batch in batches(points.shape[1])
        ]
        return SUNLIGHT * (np.concatenate(unblocked) * dot(normals, directions).clip(0))

    def skylight(points: np.ndarray, normals: np.ndarray, scatter: np.ndarray) -> np.ndarray:
        # A normal plus a random unit vector is cosine-distributed. The sun is counted already.
        return radiance(guessed, points, unit(normals + 0.999 * scatter), reflect=False).clip(0, 1)

    def under(surface: Surface, light: np.ndarray | float) -> Surface:
        return surface if surface.glows else replace(surface, texture=surface.texture * light)

    direct = [light_map(surface, sunlight, 0.7, rng) for surface in surfaces]
    guessed = [under(surface, sun + FIRST_GUESS_OF_SKYLIGHT) for surface, sun in zip(surfaces, direct)]
    return [
        under(surface, sun + light_map(surface, skylight, 1.3, rng)) for surface, sun in zip(surfaces, direct)
    ]


def light_map(
    surface: Surface,
    sample: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    blur: float,
    rng: np.random.Generator,
) -> np.ndarray:  # the shape of the texture
    """The mean of `sample(points, normals, scatter)`, with `scatter` spread evenly over the unit sphere."""
    if surface.glows:
        return np.zeros(3, np.float32)
    height, width = surface.texture.shape[:2]
    columns, rows = (max(2, side // TEXELS_A_LIGHT_SAMPLE) for side in (width, height))
    points = chart_points(surface.shape, columns, rows).repeat(LIGHT_RAYS, axis=1)
    normals = surface.shape.normal(points)

    # A Fibonacci spiral for each texel, shifted at random so that errors blur away.
    shifts = rng.random((2, rows * columns, 1), np.float32)
    steps = np.arange(LIGHT_RAYS, dtype=np.float32)
    z, angle = 2 * (steps + shifts[0]) / LIGHT_RAYS - 1, math.tau * (0.618034 * steps + shifts[1])
    ring = np.sqrt((1 - z * z).clip(0))
    scatter = np.array([ring * np.cos(angle), ring * np.sin(angle), z]).reshape(3, -1)

    samples = sample(points + CLEARANCE * normals, normals, scatter)
    means = np.ascontiguousarray(samples.reshape(3, rows, columns, LIGHT_RAYS).mean(3).transpose(1, 2, 0))
    x, y = np.meshgrid(
        np.linspace(0, columns - 1, width, dtype=np.float32),
        np.linspace(0, rows - 1, height, dtype=np.float32),
    )
    return cv2.remap(cv2.GaussianBlur(means, (0, 0), blur), x, y, cv2.INTER_LINEAR)
