"""`eagles compress`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from eagles.cli.command import run_command
from eagles.cli.options import Backend, Overwrite
from eagles.runs.folder import command_line


@dataclass(frozen=True)
class Options:
    """Shrinks another trainer's splat file into an .eagles file."""

    ckpt: Path
    """A splat file, a .eagles file or a run folder. It is left as it is."""
    out: Path
    """The .eagles file to write."""
    data: Path | None = None
    """The scene that it was trained on, to tune on. Without it: renders of the original."""
    max_mb: float | None = None
    """The most that the file may take, in 10^6 bytes."""
    holdout: int | None = None
    """With --data, every Kth photo by name is kept out of tuning, for scoring. 8 unless given; 0 for none."""
    steps: int | None = None
    """Of tuning. 640 unless given, or at least 2000 with --data."""
    device: Literal["cpu", "cuda"] | None = None
    """Without it: the GPU if there is one."""
    backend: Backend = None
    overwrite: Overwrite = False


def compress(options: Options) -> None:
    from eagles.raster import use_backend
    from eagles.runs.compressing import compress_file

    with use_backend(options.backend):
        outcome = compress_file(
            options.ckpt, options.out, options.data, options.max_mb, options.holdout, options.steps,
            options.device, options.overwrite,
        )  # fmt: skip
    photos = "photos left out of tuning" if outcome.may_be_trained_on else "held-out photos"
    for when, scores in zip(("Before", "After"), outcome.scores):
        if scores:
            print(f"{when}: PSNR {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f} on {photos}")
    if outcome.may_be_trained_on and outcome.scores[0]:
        print(
            f"{options.ckpt} may have been trained on those photos, which would flatter both, and Before more"
        )
    if outcome.fidelity is not None:
        print(f"PSNR {outcome.fidelity:.1f} dB against the original, from views that were not tuned on")
    before, after = outcome.counts
    print(f"{options.out}: {options.out.stat().st_size / 1e6:.2f} MB, {after:,} of {before:,} Gaussians")
    print(f"Next: {command_line('view --ckpt', options.out)}")


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("compress", Options, compress, arguments)


if __name__ == "__main__":
    main()
