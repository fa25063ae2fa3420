"""Reading and writing the splat files of other tools."""

from pathlib import Path

from eagles.errors import EaglesError
from eagles.files import replacing
from eagles.formats import ply
from eagles.model.gaussians import Splats
from eagles.run_folder import RunFolder


def load_splats(path: Path | str) -> Splats:
    """Reads a run folder, a `.eagles` file or another splat file."""
    path = Path(path)
    path = RunFolder(path).scene_file if path.is_dir() else path
    if not path.is_file():
        raise EaglesError(f"there is no {path}; give a finished run's folder or a splat file")
    if path.suffix.lower() == ".ply":
        return ply.read(path)
    from eagles import codec

    return codec.load(path)


def export_splats(splats: Splats, path: Path | str) -> None:
    """Writes the format that the name's ending stands for."""
    with replacing(Path(path)) as scratch:
        ply.write(splats, scratch)
