"""What each frozen file holds. `python -m tests.frozen.values` records that for files that are new."""

import hashlib
import json
from pathlib import Path

import msgspec
import numpy as np
import torch

import eagles
from eagles import codec
from eagles.image import container
from eagles.training.checkpoint import load_checkpoint
from eagles.training.config import read_config

FOLDER = Path(__file__).parent
SAMPLED_ROWS = 6


def digest(table):
    return hashlib.sha256(np.ascontiguousarray(table, "<f4").tobytes()).hexdigest()


def summary(table):
    """Of floats that are computed, and so may differ in their last digits from one machine to another."""
    table = np.asarray(table, np.float64)
    return {
        "shape": list(table.shape),
        "rows": table[:: len(table) // SAMPLED_ROWS + 1].tolist(),
        "mean sizes": np.abs(table).mean(0).tolist(),
    }


def scene_values(path):
    splats = eagles.load(path)
    cameras = {
        name: vars(camera) | {"camera_from_world": camera.camera_from_world.tolist()}
        for name, camera in splats.staging.cameras.items()
    }
    return vars(splats.staging) | {
        "cameras": cameras,
        "antialiased": splats.gaussians.antialiased,
        "latents": digest(torch.cat([block.latents for block in codec.load_latents(path)[0]])),
        "attributes": summary(splats.gaussians.attributes),
    }


def picture_values(path):
    painting = container.load(path)
    return vars(painting) | {"background": painting.background.tolist(), "splats": summary(painting.splats)}


def checkpoint_values(path):
    state = load_checkpoint(path, torch.device("cpu"))
    fields = {
        name: digest(value.detach()) if isinstance(value, torch.Tensor) else msgspec.to_builtins(value)
        for name, value in vars(state).items()
    }
    return fields | {"attributes": summary(state.gaussians().attributes)}


READERS = {
    ".eagles": scene_values,
    ".e2d": picture_values,
    ".safetensors": checkpoint_values,
    ".toml": lambda path: msgspec.to_builtins(read_config(path)),
}
FILES = sorted(path for path in FOLDER.rglob("*") if path.suffix in READERS)


def values_of(path):
    return json.loads(json.dumps(READERS[path.suffix](path)))


def record_of(path):
    return path.with_name(f"{path.name}.json")


if __name__ == "__main__":
    for file in FILES:
        if not record_of(file).exists():
            record_of(file).write_text(json.dumps(values_of(file)) + "\n")
