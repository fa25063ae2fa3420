"""From attributes to what gsplat takes, and back, with a thread for each Gaussian."""

import triton
import triton.language as tl
from torch import Tensor

from eagles.model import gaussians, latents
from eagles.model.latents import Contraction
from eagles.raster.cuda.fused.common import finite, is_finite, launch, own_indices
from eagles.raster.cuda.fused.harmonics import harmonic, harmonic_factors
from eagles.raster.cuda.splatting import Activated, Viewpoint

BLOCK = 128
LOG_SCALE = tl.constexpr(gaussians.LOG_SCALE.start)
ROTATION = tl.constexpr(gaussians.ROTATION.start)
OPACITY = tl.constexpr(gaussians.OPACITY_LOGIT.start)
HARMONICS = tl.constexpr(gaussians.BASE_COLOUR.start)
RIM_MARGIN = tl.constexpr(latents.RIM_MARGIN)
SIZES = ["count", "stride"]  # they change during a run, which must not compile anything again


def activate(attributes: Tensor, viewpoint: Viewpoint, contraction: Contraction | None = None) -> Activated:
    """Fastest when `attributes` [N, A] is the transpose of a contiguous table."""
    count = len(attributes)
    activated = Activated(*(attributes.new_empty(count, *row) for row in [(3,), (3,), (4,), (), (4,)]))
    launch(_activate, triton.cdiv(count, BLOCK), *activated, *_describe(attributes, viewpoint, contraction))
    return activated


def activate_back(
    attributes: Tensor,
    viewpoint: Viewpoint,
    contraction: Contraction | None,
    colours: Tensor,
    d_activated: Activated,
) -> Tensor:
    """Replaces `attributes` with their gradient. Returns that by the eye, as [programs, 3] terms."""
    programs = triton.cdiv(len(attributes), BLOCK)
    d_eye = attributes.new_empty(programs, 3)
    launch(
        _activate_back, programs, *d_activated, colours, d_eye, *_describe(attributes, viewpoint, contraction)
    )
    return d_eye


def _describe(attributes: Tensor, viewpoint: Viewpoint, contraction: Contraction | None) -> tuple:
    """The arguments with which both kernels end."""
    count, width = attributes.shape
    if attributes.T.is_contiguous():
        table, stride, row_stride = attributes.T, count, 1
    else:
        table, stride, row_stride = attributes.contiguous(), 1, width
    space = (0, 0, 0, 1) if contraction is None else (*contraction.centre, contraction.radius)
    factors = harmonic_factors(viewpoint.degree, attributes.device)
    constants = row_stride, contraction is not None, gaussians.Gaussians(attributes).harmonics.shape[1], BLOCK
    return table, count, stride, *map(float, space), viewpoint.position, factors, *constants


@triton.jit(do_not_specialize=SIZES)
def _activate(
    positions: tl.tensor,
    scales: tl.tensor,
    rotations: tl.tensor,
    opacities: tl.tensor,
    colours: tl.tensor,
    table: tl.tensor,
    count: tl.tensor,
    stride: tl.int64,  # from one attribute to the next
    centre_x: tl.tensor,
    centre_y: tl.tensor,
    centre_z: tl.tensor,
    radius: tl.tensor,
    eye: tl.tensor,
    factors: tl.tensor,
    row_stride: tl.constexpr,
    contracted: tl.constexpr,
    harmonic_count: tl.constexpr,
    block: tl.constexpr,
) -> None:
    rows = own_indices(block)
    inside, own = rows < count, table + rows * row_stride

    x, y, z = _load_triple(own, stride, inside)
    stretch, _ = _stretch(x, y, z, radius, contracted)
    x, y, z = x * stretch + centre_x, y * stretch + centre_y, z * stretch + centre_z
    _store_triple(positions + 3 * rows, 1, x, y, z, inside)

    everything = x + y + z
    for axis in tl.static_range(3):
        log_scale = tl.load(own + (LOG_SCALE + axis) * stride, mask=inside, other=0.0)
        tl.store(scales + 3 * rows + axis, tl.exp(log_scale), mask=inside)
        everything += log_scale
    rotation_size = tl.zeros([block], tl.float32)
    for part in tl.static_range(4):
        rotation = tl.load(own + (ROTATION + part) * stride, mask=inside, other=0.0)
        tl.store(rotations + 4 * rows + part, rotation, mask=inside)
        rotation_size += tl.abs(rotation)

    x, y, z, _ = _sight_line(x, y, z, eye)
    red = tl.full([block], 0.5, tl.float32)
    green, blue = red, red
    for index in tl.static_range(harmonic_count):
        basis, _, _, _ = harmonic(factors, index, x, y, z)
        r, g, b = _load_triple(own + (HARMONICS + 3 * index) * stride, stride, inside)
        red, green, blue = red + basis * r, green + basis * g, blue + basis * b
    _store_triple(
        colours + 4 * rows, 1, tl.maximum(red, 0.0), tl.maximum(green, 0.0), tl.maximum(blue, 0.0), inside
    )
    tl.store(colours + 4 * rows + 3, tl.zeros([block], tl.float32), mask=inside)

    logit = tl.load(own + OPACITY * stride, mask=inside, other=0.0)
    sound = is_finite(everything + rotation_size + logit + red + green + blue) & (rotation_size > 0)
    tl.store(opacities + rows, tl.where(sound, tl.sigmoid(logit), 0.0), mask=inside)


@triton.jit(do_not_specialize=SIZES)
def _activate_back(
    d_positions: tl.tensor,
    d_scales: tl.tensor,
    d_rotations: tl.tensor,
    d_opacities: tl.tensor,
    d_colours: tl.tensor,
    colours: tl.tensor,
    d_eye: tl.tensor,
    table: tl.tensor,  # each entry is read, then overwritten, by one thread
    count: tl.tensor,
    stride: tl.int64,
    centre_x: tl.tensor,
    centre_y: tl.tensor,
    centre_z: tl.tensor,
    radius: tl.tensor,
    eye: tl.tensor,
    factors: tl.tensor,
    row_stride: tl.constexpr,
    contracted: tl.constexpr,
    harmonic_count: tl.constexpr,
    block: tl.constexpr,
) -> None:
    rows = own_indices(block)
    inside, own = rows < count, table + rows * row_stride
    # Rows without influence have no gradient. They are read as zeros, and so come out as zeros.
    live = tl.load(d_colours + 4 * rows + 3, mask=inside, other=0.0) > 0

    x, y, z = _load_triple(own, stride, live)
    stretch, d_stretch = _stretch(x, y, z, radius, contracted)
    u, v, w, nearness = _sight_line(
        x * stretch + centre_x, y * stretch + centre_y, z * stretch + centre_z, eye
    )

    # Colour: to the harmonics, and to the direction (u, v, w).
    red, green, blue = _load_triple(colours + 4 * rows, 1, live)
    d_red, d_green, d_blue = _load_triple(d_colours + 4 * rows, 1, live)
    d_red, d_green, d_blue = _finite_triple(d_red * (red > 0), d_green * (green > 0), d_blue * (blue > 0))
    d_u = tl.zeros([block], tl.float32)
    d_v, d_w = d_u, d_u
    for index in tl.static_range(harmonic_count):
        basis, by_u, by_v, by_w = harmonic(factors, index, u, v, w)
        entries = own + (HARMONICS + 3 * index) * stride
        r, g, b = _load_triple(entries, stride, live)
        _store_triple(entries, stride, basis * d_red, basis * d_green, basis * d_blue, inside)
        d_basis = r * d_red + g * d_green + b * d_blue
        d_u, d_v, d_w = d_u + d_basis * by_u, d_v + d_basis * by_v, d_w + d_basis * by_w

    # The direction: to the ray from the eye. Normalising cancels the part along it.
    along = d_u * u + d_v * v + d_w * w
    d_u, d_v, d_w = _finite_triple(
        (d_u - along * u) * nearness, (d_v - along * v) * nearness, (d_w - along * w) * nearness
    )
    tl.store(d_eye + 3 * tl.program_id(0), -tl.sum(d_u, axis=0))
    tl.store(d_eye + 3 * tl.program_id(0) + 1, -tl.sum(d_v, axis=0))
    tl.store(d_eye + 3 * tl.program_id(0) + 2, -tl.sum(d_w, axis=0))

    # Position: through the contraction.
    d_x, d_y, d_z = _load_triple(d_positions + 3 * rows, 1, live)
    d_x, d_y, d_z = d_x + d_u, d_y + d_v, d_z + d_w
    outward = (d_x * x + d_y * y + d_z * z) * d_stretch
    d_x, d_y, d_z = _finite_triple(
        d_x * stretch + x * outward, d_y * stretch + y * outward, d_z * stretch + z * outward
    )
    _store_triple(own, stride, d_x, d_y, d_z, inside)

    for axis in tl.static_range(3):
        entries = own + (LOG_SCALE + axis) * stride
        scale = tl.exp(tl.load(entries, mask=live, other=0.0))
        tl.store(
            entries, finite(scale * tl.load(d_scales + 3 * rows + axis, mask=live, other=0.0)), mask=inside
        )
    for part in tl.static_range(4):
        d_rotation = tl.load(d_rotations + 4 * rows + part, mask=live, other=0.0)
        tl.store(own + (ROTATION + part) * stride, finite(d_rotation), mask=inside)
    opacity = tl.sigmoid(tl.load(own + OPACITY * stride, mask=live, other=0.0))
    d_logit = tl.load(d_opacities + rows, mask=live, other=0.0) * opacity * (1 - opacity)
    tl.store(own + OPACITY * stride, finite(d_logit), mask=inside)


@triton.jit
def _stretch(
    x: tl.tensor, y: tl.tensor, z: tl.tensor, radius: tl.tensor, contracted: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """What `Contraction.expand` multiplies by, and its derivative by the length, over the length."""
    if contracted:
        length = tl.maximum(tl.sqrt(x * x + y * y + z * z), 1.0)
        room = tl.maximum(2 - length, RIM_MARGIN)
        stretch = radius / (length * room)
        growth = tl.where(room > RIM_MARGIN, 1 / room, 0.0) - 1 / length  # zero within the unit ball
        d_stretch = stretch * growth / length
    else:
        stretch, d_stretch = tl.full(x.shape, 1.0, tl.float32), tl.zeros(x.shape, tl.float32)
    return stretch, d_stretch


@triton.jit
def _sight_line(x: tl.tensor, y: tl.tensor, z: tl.tensor, eye: tl.tensor) -> tuple[tl.tensor, ...]:
    """The unit direction from the eye, and 1 / the distance."""
    x, y, z = x - tl.load(eye), y - tl.load(eye + 1), z - tl.load(eye + 2)
    nearness = tl.rsqrt(tl.maximum(x * x + y * y + z * z, 1e-30))
    return x * nearness, y * nearness, z * nearness, nearness


@triton.jit
def _load_triple(first: tl.tensor, stride: tl.tensor, mask: tl.tensor) -> tuple[tl.tensor, ...]:
    x = tl.load(first, mask=mask, other=0.0)
    y = tl.load(first + stride, mask=mask, other=0.0)
    return x, y, tl.load(first + 2 * stride, mask=mask, other=0.0)


@triton.jit
def _store_triple(
    first: tl.tensor, stride: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, mask: tl.tensor
) -> None:
    tl.store(first, x, mask=mask)
    tl.store(first + stride, y, mask=mask)
    tl.store(first + 2 * stride, z, mask=mask)


@triton.jit
def _finite_triple(x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tuple[tl.tensor, ...]:
    return finite(x), finite(y), finite(z)
