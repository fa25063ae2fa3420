"""The folder in which blocks wait between rounds, and through which they exchange Gaussians."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import safetensors
import torch

from eagles.errors import EaglesError
from eagles.files import write_whole
from eagles.training.blocks.borrowing import Tensors
from eagles.training.blocks.plan import Plan
from eagles.training.blocks.sharing import Shares
from eagles.training.checkpoint import load_checkpoint, save_tensors
from eagles.training.state import State


@dataclass(frozen=True)
class BlockFiles:
    """A file that marks work as done is written after all the others of that work."""

    path: Path
    device: torch.device

    @property
    def plan_file(self) -> Path:
        return self.path / "plan.json"

    @property
    def seconds_file(self) -> Path:
        return self.path / "seconds.json"

    def round_folder(self, round_: int) -> Path:
        return self.path / f"round-{round_}"

    def shares_file(self, round_: int) -> Path:
        return self.round_folder(round_) / "shares.json"

    def file(self, round_: int, kind: str, block: int | None = None) -> Path:
        return self.round_folder(round_) / f"{kind}{'' if block is None else f'-{block}'}.safetensors"

    def read_plan(self) -> Plan:
        return self._read(self.plan_file, Plan)

    def read_shares(self, round_: int) -> Shares:
        return self._read(self.shares_file(round_), Shares)

    def read_seconds(self) -> float:
        return self._read(self.seconds_file, float)

    def write(self, file: Path, value: Plan | Shares | float) -> None:
        write_whole(file, msgspec.json.encode(value))

    def state(self, round_: int, kind: str, block: int | None = None) -> State:
        return load_checkpoint(self.file(round_, kind, block), self.device, self._way_out).state()

    def send(self, round_: int, kind: str, sender: int, parts: Mapping[int, Tensors]) -> None:
        tensors = {f"{to} {name}": each.cpu() for to, part in parts.items() for name, each in part.items()}
        save_tensors(self.file(round_, kind, sender), tensors)

    def receive(self, round_: int, kind: str, receiver: int, blocks: int) -> dict[int, Tensors]:
        """By sender. It reads only its own part of each file."""
        parts = {}
        for sender in range(blocks):
            path = self.file(round_, kind, sender)
            with self._reading(path), safetensors.safe_open(path, "pt") as file:
                names = [name for name in file.keys() if name.startswith(f"{receiver} ")]  # noqa: SIM118
                if names:
                    parts[sender] = {
                        name.split()[1]: file.get_tensor(name).to(self.device, copy=True) for name in names
                    }
        return parts

    def remove_before(self, round_: int) -> None:
        """All that the round after this one does not need."""
        for earlier in range(round_):
            shutil.rmtree(self.round_folder(earlier), ignore_errors=True)
        for pattern in "loans-*", "checkpoint-*":
            for file in self.round_folder(round_).glob(pattern):
                with suppress(OSError):
                    file.unlink()

    @property
    def _way_out(self) -> str:
        return f"delete {self.path} to start the blocks again"

    def _read[Value](self, file: Path, kind: type[Value]) -> Value:
        with self._reading(file):
            return msgspec.json.decode(file.read_bytes(), type=kind)

    @contextmanager
    def _reading(self, file: Path) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, msgspec.MsgspecError, safetensors.SafetensorError) as error:
            raise EaglesError(f"cannot resume from {file} ({error}); {self._way_out}") from error
