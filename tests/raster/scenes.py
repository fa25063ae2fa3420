"""Small seeded scenes that reach every branch of a rasterizer."""

import math
from dataclasses import replace

import torch

from eagles.model import gaussians
from eagles.model.camera import Camera
from eagles.model.gaussians import POSITION, Gaussians
from eagles.model.latents import Contraction, Decoder, LatentGaussians

NAMES = "position", "scale", "rotation", "opacity", "base colour", "higher harmonics"
ATTRIBUTES = dict(zip(NAMES, gaussians.ATTRIBUTES, strict=True))
CONTRACTION = Contraction(centre=(0.3, -0.2, 0.5), radius=2.0)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def rigid(twist):  # [6] -> [4, 4]
    generator = twist.new_zeros(4, 4)
    generator[[2, 0, 1], [1, 2, 0]] = twist[:3]
    generator[[1, 2, 0], [2, 0, 1]] = -twist[:3]
    generator[:3, 3] = twist[3:]
    return torch.linalg.matrix_exp(generator)


def tilted_camera(width=45, height=35):
    """Off-centre, with pixels that are not square."""
    pose = rigid(torch.tensor([0.3, -0.5, 0.2, 0.4, -0.3, 2.0], dtype=torch.float64)).float()
    return Camera(pose, (40.0, 34.0), (0.41 * width, 0.57 * height), width, height)


def movable(camera):
    """The same camera, and a twist whose gradient is that of its pose among rigid transforms."""
    twist = torch.zeros(6, requires_grad=True)
    return replace(camera, camera_from_world=rigid(twist) @ camera.camera_from_world), twist


def in_world(camera, spots, depths):  # [N, 2] shares of the picture, [N] -> [N, 3]
    pixels = spots * torch.tensor([camera.width, camera.height])
    slopes = (pixels - torch.tensor(camera.principal_point)) / torch.tensor(camera.focal)
    seen = torch.cat([slopes, torch.ones(len(spots), 1)], dim=1) * depths[:, None]
    return (seen - camera.camera_from_world[:3, 3]) @ camera.camera_from_world[:3, :3]


def cloud(camera, count=80, degree=3, seed=0):
    """Attributes. Some are out of sight, too faint, hidden, opaque or negative in colour."""
    rng = torch.Generator().manual_seed(seed)
    spots = 1.3 * torch.rand(count, 2, generator=rng) - 0.15
    depths = 1.5 + 4 * (torch.randperm(count, generator=rng) + 0.5) / count  # no two are close
    log_widths = math.log(1.5) + 0.7 * torch.randn(count, 3, generator=rng)  # pixels
    logits = 2 * torch.randn(count, generator=rng)

    # A wall of five, opaque at their centres, and a small one that it hides.
    spots[:6] = torch.tensor([0.3, 0.4]) + 0.02 * torch.randn(6, 2, generator=rng)
    log_widths[:5] = math.log(9) + 0.1 * log_widths[:5]
    logits[:5] = 9
    log_widths[5], depths[5] = -1, 6
    # Four that reach in from beyond the Jacobian's clamp, one on each side.
    spots[6:10] = torch.tensor([[-0.3, 0.5], [1.3, 0.6], [0.7, -0.3], [0.8, 1.3]])
    log_widths[6:10] = math.log(7) + 0.2 * log_widths[6:10]
    logits[6:10] = 1
    depths[10], logits[11], spots[12] = -2, -6, 4

    harmonics = 0.4 * torch.randn(count, (degree + 1) ** 2, 3, generator=rng)
    harmonics[:, 0] *= 3
    log_scales = log_widths + (depths.abs() / camera.focal[0]).log()[:, None]
    rotations = torch.randn(count, 4, generator=rng)
    return Gaussians.from_parts(
        in_world(camera, spots, depths), log_scales, rotations, logits, harmonics
    ).attributes


def as_floats(attributes):
    """Latents that are the attributes themselves."""
    return LatentGaussians(attributes.clone(), Decoder.identity(attributes.shape[1]))


def as_latents(attributes, contraction=None):
    """About the same Gaussians through a dense decoder for each attribute, with all but the scale rounded."""
    if contraction is not None:
        attributes = torch.cat([contraction.contract(attributes[:, POSITION]), attributes[:, 3:]], dim=1)
    blocks, rounded = [], []
    for seed, (name, columns) in enumerate(ATTRIBUTES.items()):
        width = attributes[:, columns].shape[1]
        count = min(width, 10)
        step = 0.01 if name == "position" else 0.2
        blocks.append(step * (torch.eye(count, width) + 0.2 * noise(count, width, seed=seed)))
        rounded += [name != "scale"] * count
    weight = torch.block_diag(*blocks)
    bias = 0.1 * noise(attributes.shape[1], seed=9)
    latents = ((attributes - bias) @ weight.pinverse()).contiguous()
    return LatentGaussians(latents, Decoder(weight, bias, torch.tensor(rounded), contraction))
