"""A training state on disk: safetensors, with its scalars and a checksum as metadata."""

import json
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import pad

from eagles.errors import EaglesError
from eagles.files import replacing
from eagles.model.gaussians import ATTRIBUTES, Gaussians, attribute_count
from eagles.model.latents import MAX_LATENTS
from eagles.raster.contract import Statistic
from eagles.training.faults import tone
from eagles.training.measures import Measures
from eagles.training.state import State

VERSION = 2

# Version 1 held these in the state itself. name: the strategy that owns it now, and its name there
MOVED_SINCE_1 = {
    "corrections": ("Corrections", "values"),
    "penalty_gain": ("FullCoding", "penalty_gain"),
    "size_per_entropy": ("SizeLimit", "size_per_entropy"),
    "initial_count": ("BudgetDensification", "initial_count"),
}
UNSTORED_IN_1 = {"ranks": 1, "finished_file": None, "_fixed_decoder": None}  # which tests/frozen records


class _Scalars(msgspec.Struct):
    measures: Measures
    seed: int
    contracted: bool
    antialiased: bool
    step: int
    adam_start: int
    seconds: float
    late_steps: int = 0
    is_warm_start: bool = False

    def __post_init__(self) -> None:
        measures = self.measures
        sizes = (
            measures.extent,
            measures.contraction.radius,
            measures.pixel,
            measures.pixels,
            len(measures.near_bounds),
        )
        if not (0 <= self.adam_start <= self.step and self.seed >= 0 and min(sizes) > 0):
            raise ValueError("its counts are impossible")


class Checkpoint(SimpleNamespace):
    """A file's scalars and tensors, under the names that its version gave them."""

    def state(self) -> State:
        fields = vars(self)
        measures = {
            "near_bounds": fields["measures"].get("clearings"),
            **fields["measures"],
        }  # as in version 1
        scalars = msgspec.structs.asdict(msgspec.convert(fields | {"measures": measures}, _Scalars))
        extensions = fields.get("extensions", {})
        restored = {name: dict(_untagged(saved, fields)) for name, saved in extensions.items()}
        if not all(name.isidentifier() and name[0] != "_" for saved in restored.values() for name in saved):
            raise ValueError("it names an impossible attribute")
        for name in MOVED_SINCE_1.keys() & fields.keys():
            owner, attribute = MOVED_SINCE_1[name]
            restored[owner] = {attribute: fields[name]}
        if (values := restored.get("Corrections", {}).get("values")) is not None:
            log_gains, motions = values.split([3, 6], dim=1)
            restored["Corrections"] = {"motions": motions, "tones": pad(log_gains, (0, tone.PARAMETERS - 3))}
        state = State(**scalars, **_checked_tensors(fields), restored=restored)
        state.decoder = state.decoder.detach().requires_grad_(bool(state.decoder_rates.any()))
        return state

    def gaussians(self) -> Gaussians:
        return self.state().gaussians()


def save_checkpoint(path: Path, state: State) -> None:
    tensors = {name: value.detach().cpu() for name, value in vars(state).items() if isinstance(value, Tensor)}
    extensions = {name: _tagged(saved, tensors) for name, saved in state.extension_states().items()}
    fields = msgspec.to_builtins(msgspec.convert(state, _Scalars, from_attributes=True))
    scalars = json.dumps(fields | {"extensions": extensions})
    metadata = {"version": str(VERSION), "scalars": scalars, "crc32": _checksum(tensors, scalars)}
    save_tensors(path, tensors, metadata)


def save_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with replacing(path) as scratch:
        try:
            safetensors.torch.save_file(tensors, scratch, metadata)
        except safetensors.SafetensorError as error:
            cause = str(error).partition(" at path")[0]  # which is its temporary file
            raise EaglesError(f"cannot write {path} ({cause}); make room, and add --resume") from error


def load_checkpoint(
    path: Path, device: torch.device, way_out: str = "delete it to start the run again"
) -> Checkpoint:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
        if metadata["version"] not in ("1", str(VERSION)):
            raise ValueError(
                f"it is of version {metadata['version']}, and this release reads up to {VERSION}"
            )
        if metadata["crc32"] != _checksum(tensors, metadata["scalars"]):
            raise ValueError("its checksum is wrong")
        fields = json.loads(metadata["scalars"]) | {name: each.to(device) for name, each in tensors.items()}
        checkpoint = Checkpoint(**fields | (UNSTORED_IN_1 if metadata["version"] == "1" else {}))
        checkpoint.state()  # so that damage shows here
    except (
        FileNotFoundError,
        safetensors.SafetensorError,
        msgspec.MsgspecError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise EaglesError(f"cannot resume from {path} ({error}); {way_out}") from error
    return checkpoint


def _tagged(value: Any, tensors: dict[str, Tensor]) -> Any:
    """As JSON, which has no tuples and only text for keys. Its tensors are added to `tensors`."""
    if isinstance(value, Tensor):
        tensors[name := f"tensor {len(tensors)}"] = value.detach().to("cpu", copy=True).contiguous()
        return {"tensor": name}
    if isinstance(value, dict | tuple | list):
        items = value.items() if isinstance(value, dict) else value
        return {type(value).__name__: [_tagged(item, tensors) for item in items]}
    return value


def _untagged(value: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tensor":
        return tensors[content]
    return {"dict": dict, "tuple": tuple, "list": list}[kind](_untagged(item, tensors) for item in content)


def _checksum(tensors: dict[str, Tensor], scalars: str) -> str:
    checksum = zlib.crc32(scalars.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return str(checksum)


def _checked_tensors(fields: dict[str, Any]) -> dict[str, Any]:
    """The state's own. The kernels check no bounds."""
    count, latents = fields["latents"].shape
    expected = {
        **dict.fromkeys(["latents", "first_moments", "second_moments"], ((count, latents), torch.float32)),
        **dict.fromkeys(
            ["decoder", "decoder_rates", "decoder_first_moments", "decoder_second_moments"],
            ((latents + 2, attribute_count(3)), torch.float32),
        ),
        "statistics": ((count, len(Statistic)), torch.float32),
        "rounded": ((latents,), torch.bool),
        "owners": ((latents,), torch.int64),
        "recent_loss": ((), torch.float32),
    }
    tensors = {name: fields[name] for name in expected}
    found = {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in tensors.items()}
    owners = set(tensors["owners"].flatten().tolist())
    if found != expected or not count or latents > MAX_LATENTS or owners != set(range(len(ATTRIBUTES))):
        raise ValueError("its tensors do not fit together")
    return tensors
