"""The one file that a check leaves."""

import io
import re
import tarfile
from pathlib import Path

_MOST_BYTES = 1 << 20  # of a log


def plain(name: str) -> str:
    """Return a name that any file system or transfer accepts."""
    return re.sub("[^A-Za-z0-9._]+", "-", name.replace("++", "pp")).strip("-")


def pack(folder: Path, archive: Path) -> None:
    """Replace the archive in one step, so that there is a whole one whenever the run is killed."""
    partial = archive.with_suffix(".partial")
    with tarfile.open(partial, "w:gz", compresslevel=3) as out:
        for file in sorted(folder.rglob("*")):
            if file.suffix == ".partial" or not file.is_file():
                continue
            data = file.read_bytes()
            if file.suffix == ".log" and len(data) > _MOST_BYTES:
                data = data[: _MOST_BYTES // 2] + b"\n[cut]\n" + data[-_MOST_BYTES // 2 :]
            entry = tarfile.TarInfo("/".join(map(plain, file.relative_to(folder).parts)))
            entry.size, entry.mtime = len(data), file.stat().st_mtime
            out.addfile(entry, io.BytesIO(data))
    partial.replace(archive)
