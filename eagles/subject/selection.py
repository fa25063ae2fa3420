"""Which Gaussians are the subject's: a minimum cut, as GrabCut (Rother et al. 2004) makes among pixels.

The middles of the pictures pull Gaussians to the subject, and their rims pull them to the background.
Neighbours of like colour hold together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.sparse.csgraph import breadth_first_order, connected_components, maximum_flow
from scipy.spatial import KDTree
from torch import Tensor

from eagles.capture.poses.scattering import nearest_to_axes
from eagles.errors import EaglesError
from eagles.maths.harmonics import BAND_0
from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.rendering.framing import axes_of, positions_of
from eagles.rendering.influence import weighted_influence

MOST_CAMERAS, MOST_NODES, SIDE = 64, 50_000, 160  # the last is in pixels
FACING = 0.7  # of the cameras, that must have one point in the middle of their picture
NARROWEST_ARC = 0.98  # the length of the cameras' mean heading, or direction from that point: an arc of 40°
LEAST_MIDDLE = 0.25  # of the pictures' middles, that a subject fills
MIDDLE, RIM = 0.15, 0.85  # a standard deviation, and where the rim starts, in halves of a picture
NEIGHBOURS, COLOUR_BINS, ROUNDS = 10, 12, 2
PLANES, PLANE_POINTS = 3000, 2000
THICKNESS = 0.04  # of the support, in the subject's radii
LEAST_SUPPORT = 0.05  # of what is seen near the subject
MOST_SUNK = 0.25  # of the subject, that may lie in or beneath its support
COHESION, RIM_PULL, COLOUR_PULL = 0.3, 0.3, 3.0
BLURRED = (2.25, 4.5), (0, -3)  # widths, in the subject's typical ones, and their pulls
STANDING = (
    (-8, -2, 0, 1, 3),
    (-3, -0.1, -0.1, 0, 0.25),
)  # heights over the support, in its thicknesses, and their pulls
ENCLOSED = 0.5  # of a patch, that must touch the subject
CAPACITY = 1e8  # flows are integers


def check_circled(cameras: Sequence[Camera]) -> None:
    positions, forwards = positions_of(cameras), axes_of(cameras)[2]
    centre = nearest_to_axes(positions, forwards)
    facing = np.mean([bool(camera.project(torch.from_numpy(centre)[None])[2]) for camera in cameras])
    outwards = (positions - centre) / np.linalg.norm(positions - centre, axis=1, keepdims=True).clip(1e-30)
    if facing < FACING or max(np.linalg.norm(each.mean(0)) for each in (outwards, forwards)) > NARROWEST_ARC:
        raise _no_subject("the cameras do not go round any one thing")


def _no_subject(cause: str) -> EaglesError:
    return EaglesError(
        f"{cause}, so there is no subject; give masks that outline one, or leave --subject out"
    )


def spread_of[Item](items: Sequence[Item], most: int = MOST_CAMERAS) -> Sequence[Item]:
    return items[:: (len(items) - 1) // most + 1]


def within(camera: Camera, side: int) -> Camera:
    """With neither side longer than that."""
    scale = min(1, side / max(camera.width, camera.height))
    return camera.resized(max(round(camera.width * scale), 1), max(round(camera.height * scale), 1))


def select_subject(gaussians: Gaussians, cameras: Sequence[Camera]) -> Tensor:  # [N] bool
    check_circled(cameras)
    cameras, rng = [within(camera, SIDE) for camera in spread_of(cameras)], np.random.default_rng(0)
    sums = weighted_influence(gaussians, ((camera, _regions(camera)) for camera in cameras))
    seen = sums.nan_to_num().clamp_min(0).double().cpu().numpy()
    positions = gaussians.positions.nan_to_num().double().cpu().numpy()
    colours = (gaussians.harmonics[:, 0].nan_to_num() * BAND_0 + 0.5).clamp(0, 1).sqrt().cpu().numpy()
    widths = gaussians.log_scales.nan_to_num().median(1).values.exp().cpu().numpy()
    if (seen[:, 1] > 0).sum() <= NEIGHBOURS:
        raise _no_subject("the cameras see nothing")
    # A larger scene is thinned, so that the pulls and the cohesion keep their balance.
    nodes = np.argsort(rng.exponential(size=len(seen)) / (np.sqrt(seen[:, 0]) + 1e-30))[:MOST_NODES]
    nearest = KDTree(positions[nodes]).query(positions)[1]
    pulls = (np.bincount(nearest, column / column.sum().clip(1e-30), len(nodes)) for column in seen.T)
    graph = _Graph.of(positions[nodes], colours[nodes], widths[nodes], *pulls)
    return torch.from_numpy(_segmented(graph, positions_of(cameras), rng)[nearest])


def _regions(camera: Camera) -> Tensor:  # [H, W, 3] weights of the whole picture, its middle and its rim
    y, x = torch.meshgrid(*(torch.linspace(-1, 1, n) for n in (camera.height, camera.width)), indexing="ij")
    middle, rim = (-(x**2 + y**2) / (2 * MIDDLE**2)).exp(), torch.maximum(x.abs(), y.abs()) > RIM
    return torch.stack([torch.ones_like(x), middle, rim], 2) / x.numel()


@dataclass(frozen=True)
class _Graph:
    positions: np.ndarray  # [N, 3]
    colours: np.ndarray  # [N, 3] in [0, 1]
    widths: np.ndarray  # [N] the middle one of the three scales
    # [N] each: a node's share of all that the pictures show, of their middles and of their rims
    area: np.ndarray
    middle: np.ndarray
    rim: np.ndarray
    cohesion: sparse.csr_array  # [N, N] the cost of parting two nodes

    @classmethod
    def of(
        cls,
        positions: np.ndarray,
        colours: np.ndarray,
        widths: np.ndarray,
        area: np.ndarray,
        middle: np.ndarray,
        rim: np.ndarray,
    ) -> Self:
        gaps, others = KDTree(positions).query(positions, range(2, min(NEIGHBOURS + 2, len(positions) + 1)))
        own = np.broadcast_to(np.arange(len(positions))[:, None], others.shape)
        spacing = np.minimum(gaps[own, -1], gaps[others, -1]).clip(1e-30)  # so that fog holds on to nothing
        contrast = np.square(colours[own] - colours[others]).sum(2)
        likeness = np.exp(-contrast / contrast.mean().clip(1e-12) - (gaps / spacing).clip(0, 30) ** 2 / 2)
        costs = COHESION / NEIGHBOURS * likeness * (area[own] * area[others]) ** 0.25
        links = sparse.csr_array((costs.ravel(), (own.ravel(), others.ravel())), (len(positions),) * 2)
        return cls(positions, colours, widths, area, middle, rim, links + links.T)

    def cut(self, pulls: np.ndarray) -> np.ndarray:  # [N] to the subject if positive -> [N] bool
        """The subject's side of the cheapest cut, and of that only the piece in the pictures' middles."""
        count, none = len(pulls), sparse.csr_array((1, 1))
        inwards, outwards = (
            sparse.csr_array(pulls.clip(0)[None]),
            sparse.csr_array(-pulls.clip(None, 0)[:, None]),
        )
        blocks = [[self.cohesion, None, outwards], [inwards, none, None], [None, None, none]]
        network = (sparse.block_array(blocks, format="csr") * CAPACITY).astype(np.int32)
        unused = network - maximum_flow(network, count, count + 1).flow > 0
        reached = breadth_first_order(unused, count, return_predecessors=False)[1:]
        pieces = connected_components(self.cohesion[reached][:, reached], directed=False)[1]
        shares = np.bincount(pieces, self.middle[reached], 1)
        if shares.max() < LEAST_MIDDLE:
            raise _no_subject("nothing stands out where the cameras look")
        return np.isin(np.arange(count), reached[pieces == shares.argmax()])

    def filled(self, kept: np.ndarray) -> np.ndarray:  # [N] bool
        """With the small patches that it surrounds, such as an eye of the background's colour."""
        rest, links = np.flatnonzero(~kept), self.cohesion > 0
        pieces = connected_components(links[rest][:, rest], directed=False)[1]
        touching, sizes = np.bincount(pieces, (links @ kept)[rest]), np.bincount(pieces)
        return kept | np.isin(np.arange(len(kept)), rest[(touching > ENCLOSED * sizes)[pieces]])


def _segmented(graph: _Graph, eyes: np.ndarray, rng: np.random.Generator) -> np.ndarray:  # [N] bool
    """A first cut finds the subject. Later ones also know its colours, and what it stands on."""
    kept = graph.cut(graph.middle - graph.rim)
    middle = graph.middle * kept
    distances = np.linalg.norm(graph.positions - np.average(graph.positions, 0, middle), axis=1)
    radius = _quantile(distances, 0.9, middle)
    is_near = distances <= 2 * radius

    def sample(weights: np.ndarray) -> np.ndarray:
        return rng.choice(graph.positions, PLANE_POINTS, p=weights / weights.sum())

    height_of = _support(sample(graph.area * is_near), sample(middle), eyes, THICKNESS * radius, rng)
    heights = height_of(graph.positions)
    # A plain wall is often painted on wide Gaussians just behind the subject.
    widths = graph.widths / _quantile(graph.widths, 0.5, middle)
    prior = np.interp(heights, *STANDING) + np.interp(widths, *BLURRED)
    for _ in range(ROUNDS):
        own, other = (_colour_shares(graph, part) for part in (kept, ~kept & is_near))
        pulls = graph.area * np.where(is_near, COLOUR_PULL * (own - other) / (own + other) + prior, -1)
        kept = graph.cut(pulls + graph.middle * (heights > 0.5) - RIM_PULL * graph.rim)
    return graph.filled(kept)


def _quantile(values: np.ndarray, share: float, weights: np.ndarray) -> float:
    return max(float(np.quantile(values, share, weights=weights, method="inverted_cdf")), 1e-30)


def _support(
    around: np.ndarray, subject: np.ndarray, eyes: np.ndarray, thickness: float, rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """Heights, in thicknesses, over the fullest plane that has the subject and the cameras on one side."""
    first, second, third = rng.choice(around, (3, PLANES))
    normals = np.cross(second - first, third - first)
    normals *= np.sign(np.vecdot(subject.mean(0) - first, normals))[:, None]
    normals /= thickness * np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    levels = np.vecdot(normals, first)
    scores = (abs(around @ normals.T - levels) < 1).mean(0)
    scores *= (eyes @ normals.T > levels).mean(0) > 0.9
    scores *= (subject @ normals.T < levels + 1).mean(0) < MOST_SUNK
    if scores[best := scores.argmax()] < LEAST_SUPPORT:
        return lambda points: np.ones(len(points))
    return lambda points: points @ normals[best] - levels[best]


def _colour_shares(graph: _Graph, part: np.ndarray) -> np.ndarray:  # [N] bool -> [N]
    """How common each node's colour is in that part."""
    bins, counts = tuple((graph.colours * (COLOUR_BINS - 0.01)).astype(int).T), np.zeros((COLOUR_BINS,) * 3)
    np.add.at(counts, bins, graph.area * part)
    return gaussian_filter(counts, 0.5)[bins] / counts.sum().clip(1e-30) + 1e-5
