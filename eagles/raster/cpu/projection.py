"""The shape of sixteen Gaussians on the screen, and its gradient."""

import math
from typing import NamedTuple

import numpy as np

from eagles.maths.kernels import inlined
from eagles.maths.lanes import (
    LOG2_E,
    WIDTH,
    Lanes,
    Mask,
    Memory,
    ceil,
    clamp,
    exp,
    floor,
    is_finite,
    load,
    log2,
    maximum,
    sqrt,
    store,
    totals,
    where,
)
from eagles.model import gaussians
from eagles.raster.contract import FAR_PLANE, JACOBIAN_MARGIN, MIN_ALPHA, SCREEN_BLUR
from eagles.raster.cpu import layout
from eagles.raster.cpu.triples import (
    Matrix,
    Triple,
    add,
    apply,
    broadcast_triple,
    combine,
    cross,
    dot,
    load_triple,
    scaled,
    store_triple,
    subtract,
    times,
)

LOG_SCALE = gaussians.LOG_SCALE.start
QUATERNION = gaussians.ROTATION.start
OPACITY_LOGIT = gaussians.OPACITY_LOGIT.start

LN_2 = math.log(2)
WHITENING = math.sqrt(LOG2_E / 2)  # u and v are standard deviations times this
SMALLEST = 1e-30


class Projection(NamedTuple):
    depth: Lanes
    slope: tuple[Lanes, Lanes]  # x / z and y / z
    held_slope: tuple[Lanes, Lanes]  # the same, as the Jacobian sees them
    quaternion: tuple[Lanes, Triple]  # unit length
    quaternion_length: Lanes
    world_axes: Matrix  # a row for each of the Gaussian's axes, one standard deviation long
    camera_axes: Matrix  # a column for each, in the camera's frame
    screen_axes: tuple[Triple, Triple]  # the same in pixels
    variance: tuple[Lanes, Lanes]  # of x and y, after the blur
    covariance: Lanes
    determinant: Lanes
    sharp_determinant: Lanes  # before the blur
    sigmoid: Lanes
    opacity: Lanes
    factors: Triple  # U_X, U_Y and V_Y


@inlined
def _camera_from_world(setting: np.ndarray) -> Matrix:
    at = layout.ROTATION
    return broadcast_triple(setting, at), broadcast_triple(setting, at + 3), broadcast_triple(setting, at + 6)


@inlined
def _hold(slope: Lanes, setting: np.ndarray, axis: int) -> Lanes:
    size, centre = setting[layout.SIZE + axis], setting[layout.PRINCIPAL_POINT + axis]
    margin, focal = JACOBIAN_MARGIN * size, setting[layout.FOCAL + axis]
    return clamp(slope, -(centre + margin) / focal, (size - centre + margin) / focal)


@inlined
def _axes(w: Lanes, v: Triple, log_scales: Triple) -> Matrix:
    x, y, z = v
    first = 1.0 - 2.0 * (y * y + z * z), 2.0 * (x * y + w * z), 2.0 * (x * z - w * y)
    second = 2.0 * (x * y - w * z), 1.0 - 2.0 * (x * x + z * z), 2.0 * (y * z + w * x)
    third = 2.0 * (x * z + w * y), 2.0 * (y * z - w * x), 1.0 - 2.0 * (x * x + y * y)
    return (
        scaled(first, exp(log_scales[0])),
        scaled(second, exp(log_scales[1])),
        scaled(third, exp(log_scales[2])),
    )


@inlined
def project(position: Triple, attributes: Memory, setting: np.ndarray) -> Projection:
    rotation = _camera_from_world(setting)
    x, y, depth = add(apply(rotation, position), broadcast_triple(setting, layout.TRANSLATION))
    nearness = 1.0 / depth
    slope = x * nearness, y * nearness
    held = _hold(slope[0], setting, 0), _hold(slope[1], setting, 1)

    w, v = load(attributes, QUATERNION * WIDTH), load_triple(attributes, QUATERNION + 1)
    length = sqrt(w * w + dot(v, v))
    w, v = w / length, scaled(v, 1.0 / length)
    world_axes = _axes(w, v, load_triple(attributes, LOG_SCALE))
    axes = apply(world_axes, rotation[0]), apply(world_axes, rotation[1]), apply(world_axes, rotation[2])
    across = scaled(subtract(axes[0], scaled(axes[2], held[0])), nearness * setting[layout.FOCAL])
    down = scaled(subtract(axes[1], scaled(axes[2], held[1])), nearness * setting[layout.FOCAL + 1])

    variance = dot(across, across) + SCREEN_BLUR, dot(down, down) + SCREEN_BLUR
    covariance = dot(across, down)
    area = cross(across, down)  # gives the determinant without cancellation
    sharp_determinant = dot(area, area)
    determinant = sharp_determinant + SCREEN_BLUR * (variance[0] + variance[1] - SCREEN_BLUR)
    sigmoid = opacity = 1.0 / (1.0 + exp(-load(attributes, OPACITY_LOGIT * WIDTH)))
    if setting[layout.ANTIALIASED]:
        opacity = sigmoid * sqrt(sharp_determinant / determinant)
    u_x = WHITENING * sqrt(variance[1] / determinant)
    factors = u_x, -u_x * covariance / variance[1], WHITENING / sqrt(variance[1])
    return Projection(
        depth, slope, held, (w, v), length, world_axes, axes, (across, down), variance, covariance,
        determinant, sharp_determinant, sigmoid, opacity, factors,
    )  # fmt: skip


@inlined
def _place(projection: Projection, reach: Lanes, setting: np.ndarray, axis: int, splats: Memory) -> Mask:
    """Writes the centre and the range of tiles along one axis. Returns gsplat's test of visibility."""
    size = setting[layout.SIZE + axis]
    centre = projection.slope[axis] * setting[layout.FOCAL + axis] + setting[layout.PRINCIPAL_POINT + axis]
    radius = reach * sqrt(projection.variance[axis])
    first_pixel = clamp(ceil(centre - radius - 0.5), 0.0, size)
    end_pixel = clamp(floor(centre + radius + 0.5), 0.0, size)
    first_tile = floor(first_pixel * (1 / layout.TILE))
    end_tile = where(end_pixel > first_pixel, ceil(end_pixel * (1 / layout.TILE)), first_tile)
    store(splats, (layout.X + axis) * WIDTH, centre)
    store(splats, (layout.FIRST_COLUMN + 2 * axis) * WIDTH, first_tile)
    store(splats, (layout.END_COLUMN + 2 * axis) * WIDTH, end_tile)
    return (centre + ceil(radius) > 0.0) & (centre - ceil(radius) < size) & is_finite(radius)


@inlined
def write_shapes(projection: Projection, setting: np.ndarray, splats: Memory) -> Mask:
    """Fills all the splats' fields but colour, and tells which are visible. None that is holds a NaN."""
    log2_opacity = log2(maximum(projection.opacity, SMALLEST))
    reach = sqrt(maximum(log2_opacity - layout.LOG2_MIN_ALPHA, 0.0)) * (1 / WHITENING)  # standard deviations
    store_triple(splats, layout.U_X, projection.factors)
    store(splats, layout.LOG2_OPACITY * WIDTH, log2_opacity)
    store(splats, layout.DEPTH * WIDTH, projection.depth)
    in_range = (projection.depth >= setting[layout.NEAR_PLANE]) & (projection.depth <= FAR_PLANE)
    in_picture = _place(projection, reach, setting, 0, splats) & _place(projection, reach, setting, 1, splats)
    return in_range & in_picture & (projection.opacity >= MIN_ALPHA) & is_finite(projection.determinant)


@inlined
def centre_gradient(projection: Projection, sums: Memory) -> tuple[Lanes, Lanes]:
    """By the splats' centres, in pixels."""
    u_x, u_y, v_y = projection.factors
    s_u, s_v = load(sums, layout.S_U * WIDTH), load(sums, layout.S_V * WIDTH)
    return (-2 * LN_2) * u_x * s_u, (-2 * LN_2) * (u_y * s_u + v_y * s_v)


@inlined
def _screen_axes_gradient(projection: Projection, sums: Memory, antialiased: bool) -> tuple[Triple, Triple]:
    u_x, u_y, v_y = projection.factors
    s_uu, s_uv, s_vv = load_triple(sums, layout.S_UU)
    across, down = projection.screen_axes
    # In (u, v) the splat is round, and the gradient by each axis is the pixels' moments times that axis.
    u = scaled(add(scaled(across, u_x), scaled(down, u_y)), 4 * LN_2 * LN_2)
    v = scaled(down, v_y * (4 * LN_2 * LN_2))
    d_u, d_v = add(scaled(u, s_uu), scaled(v, s_uv)), add(scaled(u, s_uv), scaled(v, s_vv))
    d_across, d_down = scaled(d_u, u_x), add(scaled(d_u, u_y), scaled(d_v, v_y))
    if antialiased:
        s = load(sums, layout.S * WIDTH)
        area = scaled(cross(across, down), s / projection.sharp_determinant - s / projection.determinant)
        blur = s * SCREEN_BLUR / projection.determinant
        d_across = add(d_across, subtract(cross(down, area), scaled(across, blur)))
        d_down = add(d_down, subtract(cross(area, across), scaled(down, blur)))
    return d_across, d_down


@inlined
def project_backward(
    projection: Projection, sums: Memory, setting: np.ndarray, d_attributes: Memory
) -> tuple[Triple, Triple, Matrix]:
    """Writes the gradients by scale, rotation and opacity.

    Returns those by the position in the world, by the position in the camera's frame, and by `camera_axes`.
    """
    nearness = 1.0 / projection.depth
    focal_x, focal_y = setting[layout.FOCAL], setting[layout.FOCAL + 1]
    across, down = projection.screen_axes
    d_across, d_down = _screen_axes_gradient(projection, sums, setting[layout.ANTIALIASED] != 0)
    d_log_scales = add(times(d_across, across), times(d_down, down))
    store_triple(d_attributes, LOG_SCALE, d_log_scales)
    store(d_attributes, OPACITY_LOGIT * WIDTH, load(sums, layout.S * WIDTH) * (1.0 - projection.sigmoid))

    axes, held, slope = projection.camera_axes, projection.held_slope, projection.slope
    d_x, d_y = scaled(d_across, nearness * focal_x), scaled(d_down, nearness * focal_y)
    d_z = subtract(scaled(d_x, -held[0]), scaled(d_y, held[1]))
    torque = (
        dot(axes[1], d_z) - dot(axes[2], d_y),
        dot(axes[2], d_x) - dot(axes[0], d_z),
        dot(axes[0], d_y) - dot(axes[1], d_x),
    )
    rotation = _camera_from_world(setting)
    torque = scaled(combine(torque, rotation), 2.0 / projection.quaternion_length)
    w, v = projection.quaternion
    store(d_attributes, QUATERNION * WIDTH, -dot(torque, v))
    store_triple(d_attributes, QUATERNION + 1, add(scaled(torque, w), cross(torque, v)))

    d_centre = centre_gradient(projection, sums)
    d_slope_x = d_centre[0] * focal_x - where(slope[0] == held[0], dot(d_x, axes[2]), 0.0)
    d_slope_y = d_centre[1] * focal_y - where(slope[1] == held[1], dot(d_y, axes[2]), 0.0)
    d_growth = (
        d_slope_x * slope[0] + d_slope_y * slope[1] + d_log_scales[0] + d_log_scales[1] + d_log_scales[2]
    )
    d_depth = load(sums, layout.D_DEPTH * WIDTH) - d_growth * nearness
    d_in_camera = d_slope_x * nearness, d_slope_y * nearness, d_depth
    return combine(d_in_camera, rotation), d_in_camera, (d_x, d_y, d_z)


@inlined
def pose_gradient(
    projection: Projection, position: Triple, d_in_camera: Triple, d_axes: Matrix, d_eye: Triple
) -> Lanes:
    """Summed over the Gaussians, in the order of the setting."""
    world_axes = projection.world_axes
    first = add(combine(d_axes[0], world_axes), scaled(position, d_in_camera[0]))
    second = add(combine(d_axes[1], world_axes), scaled(position, d_in_camera[1]))
    third = add(combine(d_axes[2], world_axes), scaled(position, d_in_camera[2]))
    return totals(first + second + third + d_in_camera + d_eye)
