"""Starting points on the rays of random pixels, where features are scarce: plain surfaces and the sky."""

import numpy as np
from scipy.spatial import KDTree

from eagles.model.camera import Camera
from eagles.model.scene import View

SCATTERED_POINTS = 30_000
FEWEST_GUIDES = 20  # triangulated points, for their depths to be worth following
NEAREST_GUIDES = 5
BACKDROP_VIEWS, BACKDROP_DISTANCE = 56, 1.5  # the distance is in radii of the points


def scatter(views: list[View], guides: np.ndarray) -> np.ndarray:
    """Points on the rays of random pixels, as deep as the guides beside them, or else as the subject."""
    rng = np.random.default_rng(0)
    positions, headings = positions_and_headings(views)
    subject = nearest_to_axes(positions, headings)
    spread = float(np.linalg.norm(positions - positions.mean(0), axis=1).max()) or 1.0
    points = []
    for view, position, heading in zip(views, positions, headings):
        rays, colours = random_rays(view, SCATTERED_POINTS // len(views), rng)
        if len(guides) >= FEWEST_GUIDES:
            distances = np.linalg.norm(guides - position, axis=1, keepdims=True)
            directions = (guides - position) / distances
            tree = KDTree(directions, 64, compact_nodes=False, balanced_tree=False)  # quick to build
            beside = tree.query(rays, NEAREST_GUIDES)[1]
            depths = np.median(distances[beside], 1)
        else:
            depth = (subject - position) @ heading
            depths = (depth if depth > 0.1 * spread else 3 * spread) * 2 ** rng.uniform(
                -0.7, 0.7, (len(rays), 1)
            )
        points.append(np.column_stack([position + depths * rays, colours]))
    return np.vstack(points)


def backdrop_points(views: list[View], points: np.ndarray, count: int) -> np.ndarray:
    """[count or fewer, 6] on the rays of random pixels, beyond the `points`: features miss the sky."""
    rng, chosen = np.random.default_rng(0), views[:: len(views) // BACKDROP_VIEWS + 1]
    distance = BACKDROP_DISTANCE * np.quantile(np.linalg.norm(points - np.median(points, 0), axis=1), 0.99)
    parts = []
    for view in chosen:
        rays, colours = random_rays(view, count // len(chosen), rng)
        parts.append(np.column_stack([view.camera.position.numpy() + distance * rays, colours]))
    return np.vstack(parts)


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
