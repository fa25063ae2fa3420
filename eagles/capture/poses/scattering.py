"""Starting points on the rays of random pixels, where features are scarce: plain surfaces and the sky."""

import numpy as np
import torch
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import KDTree

from eagles.model.camera import Camera
from eagles.model.scene import View

SCATTERED_POINTS = 20_000
FEWEST_GUIDES = 20  # triangulated points, for their depths to be worth following
CELLS = 24  # along each side of a photo; each gives one guide
MOST_COLOUR_GAP = 0.25  # between a guide and the photo; one that differs more is hidden there
NEAREST_GUIDES, MOST_DEPTH_RATIO = 7, 1.7  # a guide must agree this well with those round it
SKY_GAP = 0.02  # of the photo's side: so near a guide, blue is a surface's own colour
BLUER_BY, DARKEST_BLUE, DARKEST_WHITE = 0.1, 0.4, 0.9
BACKDROP_VIEWS, BACKDROP_DISTANCE = 56, 1.5  # the distance is in radii of the points
LOWEST_BACKDROP = -0.05  # sine of the elevation


def scatter(views: list[View], guides: np.ndarray) -> np.ndarray:  # [P, 6] position, RGB -> the same
    """On the surface through the guides that each view shows, but not in the sky; or else at the subject."""
    rng, up = np.random.default_rng(0), _up(views)
    positions, headings = positions_and_headings(views)
    subject = nearest_to_axes(positions, headings)
    spread = float(np.linalg.norm(positions - positions.mean(0), axis=1).max()) or 1.0
    points = [np.empty((0, 6))]
    for view, position, heading in zip(views, positions, headings):
        rays, colours = random_rays(view, SCATTERED_POINTS // len(views), rng)
        if len(guides) < FEWEST_GUIDES:
            depth = (subject - position) @ heading
            depths = (depth if depth > 0.1 * spread else 3 * spread) * 2 ** rng.uniform(-0.7, 0.7, len(rays))
            points.append(np.column_stack([position + depths[:, None] * rays, colours]))
        elif len((shown := _shown_guides(view, guides))[0]) >= NEAREST_GUIDES:
            at, is_raised = _projected(view.camera, position + spread * rays)[0], rays @ up > 0
            depths, gaps = _interpolated(*shown, at, is_raised)
            is_sky = is_raised & (gaps > SKY_GAP) & _has_sky_colour(colours)
            places = position + (depths / (rays @ heading))[:, None] * rays
            points.append(np.column_stack([places, colours])[~is_sky])
    return np.vstack(points)


def backdrop_points(views: list[View], points: np.ndarray, count: int) -> np.ndarray:
    """[count or fewer, 6] on the rays of random pixels, beyond the `points`: features miss the sky.

    There are none below the horizon, where they would take the ground's colour and leave it see-through.
    """
    rng, chosen, up = np.random.default_rng(0), views[:: len(views) // BACKDROP_VIEWS + 1], _up(views)
    centre = np.median(points, 0)
    radius, parts = np.quantile(np.linalg.norm(points - centre, axis=1), 0.99), [np.empty((0, 6))]
    for view in chosen:
        if view.load_photo().alpha is not None:  # it has no sky
            continue
        (rays, colours), position = random_rays(view, count // len(chosen), rng), view.camera.position.numpy()
        places = position + max(BACKDROP_DISTANCE * radius, np.linalg.norm(position - centre) + radius) * rays
        parts.append(np.column_stack([places, colours])[rays @ up > LOWEST_BACKDROP])
    return np.vstack(parts)


def _shown_guides(view: View, guides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[G, 2] places in the photo, from 0 to 1, and [G] depths. Those behind a wall are mostly left out."""
    places, depths, is_in_view = _projected(view.camera, guides[:, :3])
    places, depths, pixels = places[is_in_view], depths[is_in_view], view.load_photo().pixels.numpy()
    columns, rows = (places * pixels.shape[1::-1]).astype(int).T
    is_alike = np.abs(pixels[rows, columns] / 255 - guides[is_in_view, 3:]).max(1) < MOST_COLOUR_GAP
    places, depths = places[is_alike], depths[is_alike]
    if len(depths) < NEAREST_GUIDES:
        return places, depths
    cells = (places * CELLS).astype(int) @ [1, CELLS]
    order = np.lexsort((depths, cells))
    _, firsts, counts = np.unique(cells[order], return_index=True, return_counts=True)
    chosen = order[firsts + counts // 4]  # near the front, but past any stray
    places, depths = places[chosen], depths[chosen]
    around = KDTree(places).query(places, range(1, min(NEAREST_GUIDES, len(places)) + 1))[1]
    agrees = np.abs(np.log(depths / np.median(depths[around], 1))) < np.log(MOST_DEPTH_RATIO)
    return places[agrees], depths[agrees]


def _interpolated(
    places: np.ndarray, depths: np.ndarray, at: np.ndarray, is_raised: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Depths, and distances to the nearest of the `places`. A plane's inverse depth is linear in a photo.

    Above the horizon there is often only air between near and far things, so the further one counts.
    """
    gaps, nearest = KDTree(places).query(at, 3)
    jitter = np.random.default_rng(0).normal(0, 1e-5, places.shape)  # as places in a row have no triangles
    between = 1 / LinearNDInterpolator(places + jitter, 1 / depths)(at)
    between = np.where(np.isnan(between), np.median(depths[nearest], 1), between)
    return np.where(is_raised, depths[nearest].max(1), between), gaps[:, 0]


def _projected(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    pixels, depths, is_in_view = (each.numpy() for each in camera.project(torch.from_numpy(points).double()))
    return pixels / [camera.width, camera.height], depths, is_in_view


def _has_sky_colour(colours: np.ndarray) -> np.ndarray:
    red, green, blue = colours.T
    return (blue > np.maximum(red + BLUER_BY, green).clip(DARKEST_BLUE)) | (colours.min(1) > DARKEST_WHITE)


def _up(views: list[View]) -> np.ndarray:  # [3] roughly
    up = -np.mean([view.camera.camera_from_world[1, :3].numpy() for view in views], 0)
    return up / (np.linalg.norm(up) or 1)


def rays_through(camera: Camera, pixels: np.ndarray) -> np.ndarray:  # [N, 2] to [N, 3] unit, world frame
    rays = np.column_stack([(pixels - camera.principal_point) / camera.focal, np.ones(len(pixels))])
    return rays / np.linalg.norm(rays, axis=1, keepdims=True) @ camera.camera_from_world[:3, :3].numpy()


def random_rays(view: View, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Directions and colours of pixels that are neither empty nor masked, if there are any."""
    photo = view.load_photo()
    is_solid = np.ones(photo.pixels.shape[:2], bool)
    for layer in (photo.alpha, photo.mask):
        if layer is not None and (is_solid & (layer.numpy() > 0)).any():
            is_solid &= layer.numpy() > 0
    rows, columns = np.divmod(rng.choice(np.flatnonzero(is_solid), count), is_solid.shape[1])
    rays = rays_through(view.camera, np.column_stack([columns, rows]) + 0.5)
    return rays, photo.pixels.numpy()[rows, columns] / 255


def positions_and_headings(views: list[View]) -> tuple[np.ndarray, np.ndarray]:  # each [N, 3]
    positions = np.array([view.camera.position.numpy() for view in views], float)
    return positions, np.array([view.camera.camera_from_world[2, :3].numpy() for view in views], float)


def nearest_to_axes(positions: np.ndarray, headings: np.ndarray) -> np.ndarray:  # [3]
    across = np.eye(3) - headings[:, :, None] * headings[:, None]  # [N, 3, 3] drops the part along each axis
    centre = positions.mean(0)
    pull = np.einsum("nij,nj->i", across, positions - centre)
    return centre + np.linalg.lstsq(across.sum(0), pull, rcond=1e-3)[0]
