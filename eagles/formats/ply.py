"""The `.ply` of the original 3DGS."""

from pathlib import Path

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from plyfile import PlyData, PlyElement

from eagles.model.gaussians import Gaussians, Splats, Staging


def names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def write(splats: Splats, path: Path) -> None:
    gaussians = splats.gaussians
    higher = gaussians.harmonics[:, 1:].mT.flatten(1)
    columns = ["x", "y", "z", "nx", "ny", "nz", *names("f_dc", 3), *names("f_rest", higher.shape[1])]
    columns += ["opacity", *names("scale", 3), *names("rot", 4)]
    parts = [gaussians.positions, torch.zeros_like(gaussians.positions), gaussians.harmonics[:, 0], higher]
    parts += [gaussians.opacity_logits[:, None], gaussians.log_scales, gaussians.rotations]
    rows = torch.cat(parts, dim=1).detach().cpu().numpy().view([(name, "<f4") for name in columns])[:, 0]
    PlyData([PlyElement.describe(rows, "vertex")], byte_order="<").write(path)


def read(path: Path) -> Splats:
    rows = PlyData.read(path)["vertex"].data
    higher = sum(name.startswith("f_rest_") for name in rows.dtype.names)
    by_channel = names("f_rest", higher)
    columns = ["x", "y", "z", *names("scale", 3), *names("rot", 4), "opacity", *names("f_dc", 3)]
    columns += [name for band in range(higher // 3) for name in by_channel[band :: higher // 3]]
    table = structured_to_unstructured(rows[columns], np.float32, copy=True)
    return Splats(Gaussians(torch.from_numpy(np.ascontiguousarray(table))), Staging())
