"""Opening a `.ply`, of Gaussians or of points."""

import io
import re
from pathlib import Path

from plyfile import PlyData

MAX_HEADER_BYTES = 1 << 16


def read_ply(path: Path, most_rows: int) -> PlyData:
    """Raises ValueError for a header that claims too much, as plyfile would allocate it all."""
    with _AsciiHeader(io.FileIO(path)) as file:
        header, end, _ = file.read(MAX_HEADER_BYTES).partition(b"end_header")
        if not end:
            raise ValueError("it has no PLY header")
        for count in map(int, re.findall(rb"[\r\n]\s*element\s+\S+\s+(\S+)", header)):
            if not 0 <= count <= most_rows:
                raise ValueError(f"it claims {count:,} rows, and the limit is {most_rows:,}")
            if count > path.stat().st_size:
                raise ValueError(f"it is too short for its {count:,} rows")
        file.seek(0)
        file.header_bytes = len(header)
        return PlyData.read(file)


class _AsciiHeader(io.BufferedReader):
    """Tools write paths and dates into comments in any encoding, and plyfile takes only ASCII."""

    header_bytes = 0

    def read(self, size: int | None = -1) -> bytes:
        content = super().read(size)
        return re.sub(rb"[\x80-\xff]", b"?", content) if self.tell() <= self.header_bytes else content
