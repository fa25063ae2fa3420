"""What a user asks of the check. Imports no torch."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    """Runs every command on each GPU back end, holds them to the CPU, races stock gsplat, and profiles."""

    data: Path | None = None
    """The scene. Without it: the demo."""
    out: Path = Path("runs/gpu-check")
    """A new folder for the report, the logs, the fixture and the runs."""
    preset: str = "default"
    """What eagles trains against the clock, besides quick."""
    max_mb: float | None = None
    """As for `eagles train`."""
    stock_seconds: float = 240
    """The stock loop stops when it matches eagles' PSNR, or after this much training."""
    gsplat: Path | None = None
    """gsplat's built extension, gsplat_cuda.so, from an earlier check with this Python, torch and GPU."""
    tests: bool = True
    """Whether to run the back ends' tests, which need pytest."""
    parts: tuple[str, ...] = ()
    """Only these of commands, examples, agreement, guards, tests, timing, profile and race."""
    bundle: Path | None = None
    """Checks nothing, and needs no GPU: writes a .tar with the code, the scene and the wheels to run it."""
    bundle_mb: float = 60
    """The most that it may take. Photos are saved again, as well as that allows."""
    python: str = "3.12"
    """The version on the machine that the bundle is for."""
