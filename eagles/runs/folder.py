"""The files of a run."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eagles.errors import EaglesError
from eagles.files import read_toml, write_whole
from eagles.files.marks import RUN_MARK
from eagles.files.outputs import POSE_FILES
from eagles.files.text import path_from, quoted

RUNS = Path("runs")
GIVEN_SCENE = "a Scene from Python"  # in a config, in place of a path


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def scene_file(self) -> Path:
        return self.path / "scene.eagles"

    @property
    def config_file(self) -> Path:
        return self.path / RUN_MARK

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.json"

    @property
    def checkpoint_file(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def blocks(self) -> Path:
        return self.path / "blocks"

    @property
    def fingerprints_file(self) -> Path:
        return self.path / "fingerprints.json"

    @property
    def stencil_file(self) -> Path:
        return self.workspace / "subject.ply"

    @property
    def check_file(self) -> Path:
        return self.path / "check.json"

    @property
    def plan_file(self) -> Path:
        return self.path / "path.png"

    @property
    def logs(self) -> Path:
        return self.path / "tensorboard"

    @property
    def workspace(self) -> Path:
        """For what is derived from the input, such as the demo's photos."""
        return self.path / "capture"

    @property
    def resume_command(self) -> str:
        with suppress(EaglesError, OSError):
            if (config := self.read_config()).get("extensions") or config.get("data") == GIVEN_SCENE:
                return f"the call of eagles.fit_run that began {self.path}"
        return command_line("train --resume --out", self.path)

    def read_config(self) -> dict[str, Any]:
        return read_toml(self.config_file)

    def data(self) -> Path:
        """What it was trained on."""
        data = self.read_config().get("data")
        return self.workspace if data in (None, GIVEN_SCENE) else path_from(str(data))

    def read_metrics(self) -> dict[str, Any]:
        try:
            return json.loads(self.metrics_file.read_bytes())
        except ValueError as error:
            raise EaglesError(
                f"{self.metrics_file} is damaged ({error}); write it again with: {self.resume_command}"
            ) from error

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        write_whole(self.metrics_file, (json.dumps(metrics, indent=2) + "\n").encode())


def scene_name(data: Path) -> str:
    if data.suffix.lower() in POSE_FILES:
        return data.parent.name
    return data.stem if data.is_file() else data.name


def command_line(start: str, path: Path) -> str:
    """An eagles command that ends in `path`, for the user's shell."""
    # scripts/run.py sets this, as its virtual environment is not on PATH.
    program = os.environ.get("EAGLES_PROGRAM", "eagles")
    return f"{program} {start} {quoted(path)}"


def run_of(path: Path) -> RunFolder | None:
    """The run that this folder or scene file belongs to."""
    run = RunFolder(path if path.is_dir() else path.parent)
    return run if path in (run.path, run.scene_file) and run.config_file.is_file() else None


def inputs_of(ckpt: Path, data: Path | None) -> list[Path | None]:
    """What a command that is given these must never replace."""
    run = run_of(ckpt)
    return [ckpt, RunFolder(ckpt).scene_file, data, *([run.data(), run.workspace] if run else [])]


def splat_file(path: Path | str) -> Path:
    """The file itself, or the one that a folder stands for."""
    if not (path := Path(path)).is_dir():
        return path
    run = RunFolder(path)
    for candidate in (run.scene_file, path / "meta.json"):  # the second is an unzipped SOG's
        if candidate.is_file():
            return candidate
    advice = f"continue with: {run.resume_command}" if run.config_file.exists() else "give a run folder"
    raise EaglesError(f"{path} holds no {run.scene_file.name}; {advice}")
