"""Takes the place of `gsplat.csrc`, so that gsplat's real Python wrappers run on CPU tensors.

Projection and harmonics are gsplat's own torch versions; the rest follows its CUDA kernels, down to what
they make of NaN. Memory that those leave uninitialised is NaN here. It shares no code with the oracle.
"""

import torch
from gsplat.cuda import _torch_impl as reference

CameraModelType = PINHOLE = "pinhole"


def expect_inputs(*tensors):
    for tensor in tensors:
        assert tensor is None or (tensor.is_contiguous() and tensor.dtype in (torch.float32, torch.int32))


def pull_back(function, inputs, d_outputs):
    inputs = [each.detach().double().requires_grad_() for each in inputs]
    with torch.enable_grad():
        total = sum((output * d_output).sum() for output, d_output in zip(function(*inputs), d_outputs))
    gradients = torch.autograd.grad(total, inputs, allow_unused=True, materialize_grads=True)
    return [each.float().contiguous() for each in gradients]


def project(means, quats, scales, viewmats, intrinsics, width, height, blur):
    """Centres, depths, conics, compensations and blurred covariances."""
    # Not normalize(), which would forgive a quaternion of zero length.
    units = quats * quats.square().sum(dim=1, keepdim=True).rsqrt()
    covariances, _ = reference._quat_scale_to_covar_preci(units, scales, compute_preci=False)
    seen, covariances = reference._world_to_cam(means, covariances, viewmats)
    centres, sharp = reference._persp_proj(seen, covariances, intrinsics.to(means.dtype), width, height)
    a, b, c = sharp[..., 0, 0], sharp[..., 0, 1], sharp[..., 1, 1]
    determinants = (a + blur) * (c + blur) - b * b
    conics = torch.stack([c + blur, -b, a + blur], dim=2) * (1 / determinants)[..., None]
    compensations = ((a * c - b * b) / determinants).fmax(a.new_tensor(1e-30)).sqrt()
    return centres, seen[..., 2], conics, compensations, torch.stack([a, c], dim=2) + blur, determinants


def projection_ewa_3dgs_fused_fwd(
    means, covars, quats, scales, opacities, viewmats, intrinsics, width, height, blur, near, far,
    clip, antialiased, model,
):  # fmt: skip
    expect_inputs(means, quats, scales, opacities, viewmats, intrinsics)
    assert len(means) > 0, "the real one divides by zero"
    assert covars is None and model == PINHOLE
    centres, depths, conics, compensations, variances, determinants = project(
        means, quats, scales, viewmats, intrinsics, width, height, blur
    )
    opacities = opacities * compensations if antialiased else opacities[None]
    extents = (2 * (255 * opacities).log()).sqrt().fmin(torch.tensor(3.33))
    radii = (extents[..., None] * variances.sqrt()).ceil()
    outside = (centres + radii <= 0) | (centres - radii >= torch.tensor([width, height]))
    culled = (depths < near) | (depths > far) | (determinants <= 0) | (opacities < 1 / 255)
    culled |= (radii <= clip).all(dim=2) | outside.any(dim=2)
    return (
        radii.nan_to_num(0).clamp_max(2**30).int().masked_fill(culled[..., None], 0),
        centres.masked_fill(culled[..., None], torch.nan).contiguous(),
        depths.masked_fill(culled, torch.nan).contiguous(),
        conics.masked_fill(culled[..., None], torch.nan),
        compensations.masked_fill(culled, 0) if antialiased else None,
    )


def projection_ewa_3dgs_fused_bwd(
    means, covars, quats, scales, viewmats, intrinsics, width, height, blur, model, radii, conics,
    compensations, d_centres, d_depths, d_conics, d_compensations, pose_wanted,
):  # fmt: skip
    expect_inputs(d_centres, d_depths, d_conics, d_compensations)
    seen = (radii[0] > 0).all(dim=1)
    d_outputs = [
        each[:, seen] for each in (d_centres, d_depths, d_conics, d_compensations) if each is not None
    ]

    def project_seen(means, quats, scales, viewmats):
        return project(means[seen], quats[seen], scales[seen], viewmats, intrinsics, width, height, blur)

    d_means, d_quats, d_scales, d_viewmats = pull_back(
        project_seen, [means, quats, scales, viewmats], d_outputs
    )
    spoilt = seen & ~conics[0].isfinite().all(dim=1)
    if spoilt.any():
        d_means[spoilt] = d_quats[spoilt] = d_scales[spoilt] = d_viewmats[:] = torch.nan
    return d_means, None, d_quats, d_scales, d_viewmats if pose_wanted else None


def shade(degree, directions, coefficients):
    units = directions * directions.square().sum(dim=-1, keepdim=True).rsqrt()
    return reference._spherical_harmonics(degree, units, coefficients)


def spherical_harmonics_fwd(degree, directions, coefficients, masks):
    expect_inputs(directions, coefficients)
    colours = shade(degree, directions, coefficients)
    return colours if masks is None else colours.where(masks[..., None], torch.nan)


def spherical_harmonics_bwd(count, degree, directions, coefficients, masks, d_colours, directions_wanted):
    d_directions, d_coefficients = pull_back(
        lambda *inputs: [shade(degree, *inputs)], [directions, coefficients], [d_colours]
    )
    return d_coefficients, d_directions if directions_wanted else None


def intersect_tile(
    centres, radii, depths, image_ids, gaussian_ids, images, tile, across, down, sort, segmented
):
    expect_inputs(centres, radii, depths)
    assert images == 1 and sort
    tiles = torch.cartesian_prod(torch.arange(down), torch.arange(across)).flip(1)
    first, last = ((centres - radii) / tile).floor(), ((centres + radii) / tile).ceil()
    covers = ((first[0, :, None] <= tiles) & (tiles < last[0, :, None]) & (radii[0, :, None] > 0)).all(dim=2)
    rows, tile_ids = covers.nonzero().unbind(1)
    keys, order = (tile_ids << 32 | depths[0, rows].view(torch.int32).long()).sort(stable=True)
    return covers.sum(dim=1).int()[None], keys, rows[order].int()


def intersect_offset(keys, images, across, down):
    return torch.searchsorted(keys >> 32, torch.arange(across * down)).int().view(1, down, across)


def blend_tiles(centres, conics, opacities, width, height, tile, offsets, rows):
    """For each tile: its pixels, its Gaussians front to back, and what each does to each pixel."""
    ends = [*offsets.flatten().tolist(), len(rows)]
    for index in range(offsets.numel()):
        top, left = (tile * each for each in divmod(index, offsets.shape[2]))
        pixels = torch.cartesian_prod(
            torch.arange(top, min(top + tile, height)), torch.arange(left, min(left + tile, width))
        )
        own = rows[ends[index] : ends[index + 1]].long()
        dx, dy = (centres[0, own, None].double() - (pixels.flip(1) + 0.5)).unbind(2)
        a, b, c = conics[0, own, None].double().unbind(2)
        sigmas = 0.5 * (a * dx * dx + c * dy * dy) + b * dx * dy
        falloffs = torch.exp(-sigmas)
        alphas = (opacities[0, own, None] * falloffs).fmin(dx.new_tensor(0.999))
        alphas[(sigmas < 0) | (alphas < 1 / 255)] = 0
        alphas[(1 - alphas).cumprod(dim=0) <= 1e-4] = 0
        light = torch.cat([torch.ones(1, len(pixels)), 1 - alphas]).cumprod(dim=0)
        yield (0, *pixels.unbind(1)), own, (dx, dy, a, b, c), falloffs, alphas, light[:-1], light[-1]


def rasterize_to_pixels_3dgs_fwd(
    centres, conics, colours, opacities, backgrounds, masks, width, height, tile, *lists
):
    expect_inputs(centres, conics, colours, opacities, backgrounds, *lists)
    backgrounds = torch.zeros(1, colours.shape[2]) if backgrounds is None else backgrounds
    image = torch.full((1, height, width, colours.shape[2]), torch.nan)
    alpha = torch.full((1, height, width, 1), torch.nan)
    for pixels, own, _, _, alphas, before, left in blend_tiles(
        centres, conics, opacities, width, height, tile, *lists
    ):
        image[pixels] = ((alphas * before).T @ colours[0, own].double() + left[:, None] * backgrounds).float()
        alpha[pixels] = 1 - left[:, None].float()
    return image, alpha, torch.zeros(1, height, width, dtype=torch.int32)


def rasterize_to_pixels_3dgs_bwd(
    centres, conics, colours, opacities, backgrounds, masks, width, height, tile, offsets, rows, alpha,
    last_ids, d_image, d_alpha, absgrad,
):  # fmt: skip
    expect_inputs(d_image, d_alpha)
    backgrounds = torch.zeros(1, colours.shape[2]) if backgrounds is None else backgrounds
    inputs = centres, centres, conics, colours, opacities
    totals = [torch.zeros_like(each, dtype=torch.float64) for each in inputs]
    for pixels, own, (dx, dy, a, b, c), falloffs, alphas, before, left in blend_tiles(
        centres, conics, opacities, width, height, tile, offsets, rows
    ):
        d_pixels, weights = d_image[pixels].double(), alphas * before
        pulls = colours[0, own].double() @ d_pixels.T
        behind = (weights * pulls).sum(dim=0) - (weights * pulls).cumsum(dim=0)
        behind += left * (d_pixels @ backgrounds[0].double() - d_alpha[pixels][:, 0])
        d_alphas = pulls * before - behind / (1 - alphas)
        d_alphas[~(opacities[0, own, None] * falloffs <= 0.999)] = 0
        d_sigmas = (-alphas * d_alphas)[..., None]
        d_centres = d_sigmas * torch.stack([a * dx + b * dy, b * dx + c * dy], dim=2)
        d_conics = d_sigmas * torch.stack([dx * dx / 2, dx * dy, dy * dy / 2], dim=2)
        parts = d_centres.abs(), d_centres, d_conics, weights[..., None] * d_pixels, falloffs * d_alphas
        for total, part in zip(totals, parts):
            part[alphas == 0] = 0
            total[0, own] += part.sum(dim=1)
    absolute, *others = (total.float() for total in totals)
    return absolute if absgrad else None, *others
