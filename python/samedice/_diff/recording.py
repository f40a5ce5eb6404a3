"""What is kept of a run, and its file.

The file is safetensors. Its tensors are flat, and its metadata holds `format`, `version`, the facts
of `ABOUT`, an `index` in JSON with the lists below, and a `checksum` of all those.
"""

import contextlib
import dataclasses
import json
import math
import os
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from samedice._arrays import Array
from samedice._diff.precision import PRECISIONS

FORMAT, VERSION = "samedice.recording", "1"
ABOUT = ("profile", "seed", "device", "precision", "samedice", "torch")
# "buffers" are those that the step changed, and "loss" is what it returned.
SIDES = ("weights", "input", "output", "loss", "buffers")
_STORED_TYPES = ("F32", "F64", "I64")


@dataclasses.dataclass(eq=False)
class Crossing:
    """A moment at which tensors are looked at, such as a module's entry or exit.

    Attributes:
        module: Its name in `named_modules()`.
        call: How often it has been called before.
        side: One of `SIDES`.
        parent: The index of the entry of the call that encloses this one, or -1.
        draws: The shapes of the random calls since the previous crossing.
        position: The replay's seed and offset.
    """

    module: str
    call: int
    side: str
    parent: int
    draws: list[list[int]]
    position: list[int]


@dataclasses.dataclass(eq=False)
class Point:
    """One tensor at a crossing, or its gradient.

    Attributes:
        crossing: That crossing's index.
        label: The name of the argument, the output or the weight.
        dtype: The tensor's type.
        shape: Its shape.
        size: The number of its values. A weight's may be sums, and so fewer than its elements.
        differentiable: It required a gradient.
        gradient_of: For a gradient, the index of its tensor's point; otherwise -1.
        nan: It holds a NaN.
        values: The name of its values in the file. Fewer than `size` are a sample.
    """

    crossing: int
    label: str
    dtype: str
    shape: list[int]
    size: int
    differentiable: bool = False
    gradient_of: int = -1
    nan: bool = False
    values: str = ""

    @property
    def is_exact(self) -> bool:
        """Tell whether it holds integers or booleans."""
        return "float" not in self.dtype and "complex" not in self.dtype


@dataclasses.dataclass(eq=False)
class Recording:
    """A run. Its crossings and its points are in the order of time.

    Attributes:
        about: The facts of `ABOUT`.
        settings: For each module, its attributes that are plain numbers or words.
        noise: For each name of values, their root mean square change in a run with shaken results.
        read: Returns the values of that name.
    """

    about: dict[str, str]
    settings: dict[str, dict[str, Any]]
    crossings: list[Crossing] = dataclasses.field(default_factory=list)
    points: list[Point] = dataclasses.field(default_factory=list)
    noise: dict[str, float] = dataclasses.field(default_factory=dict)
    read: Callable[[str], Array] = dataclasses.field(init=False)


def checked_path(path: Any) -> Path:
    """Return a file's name as a `Path`."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is {path!r}; it must be a file's name")
    return Path(path)


@contextlib.contextmanager
def whole_or_not_at_all(path: Path) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` if the block succeeds."""
    target = path.resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise ValueError(f"path is {str(path)!r}; it must name a file in a folder that exists")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.touch()
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _checksum(metadata: dict[str, str]) -> str:
    return str(zlib.crc32(json.dumps([metadata[key] for key in (*ABOUT, "index")]).encode()))


def write(recording: Recording, path: Path) -> None:
    """Write the file."""
    import safetensors.numpy  # noqa: PLC0415 (nothing else in the package needs it)

    index = {
        "settings": recording.settings,
        "crossings": [list(vars(each).values()) for each in recording.crossings],
        "points": [list(vars(each).values()) for each in recording.points],
        "noise": recording.noise,
    }
    metadata = {"format": FORMAT, "version": VERSION, **recording.about}
    metadata["index"] = json.dumps(index, separators=(",", ":"))
    metadata["checksum"] = _checksum(metadata)
    tensors = {each.values: recording.read(each.values) for each in recording.points}
    mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file(tensors, path, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(f"the recording could not be written in {path.parent}: {error}") from None
    path.chmod(mode)  # the library makes its files private


def _is(value: Any, kind: Any) -> bool:
    if inner := getattr(kind, "__args__", None):
        return type(value) is list and all(_is(each, inner[0]) for each in value)
    return type(value) is kind


def _rows(kind: Any, rows: Any) -> list[Any]:
    types = [each.type for each in dataclasses.fields(kind)]
    for row in rows:
        _require(all(_is(*pair) for pair in zip(row, types, strict=True)), row)
    return [kind(*row) for row in rows]


def _require(condition: bool, what: Any) -> None:
    if not condition:
        raise ValueError(f"it has {str(what)[:200]}")


def _parse(file: Any, metadata: dict[str, str]) -> Recording:
    _require(metadata["checksum"] == _checksum(metadata), "a wrong checksum")
    _require(metadata["precision"] in PRECISIONS and metadata["seed"].isdecimal(), "wrong facts")
    index = json.loads(metadata["index"])
    settings = {name: dict(each) for name, each in index["settings"].items()}
    crossings, points = _rows(Crossing, index["crossings"]), _rows(Point, index["points"])
    noise = {name: float(each) for name, each in index["noise"].items()}
    _require(all(0 <= each < math.inf for each in noise.values()), "a wrong measure of noise")
    for k, each in enumerate(crossings):
        known = each.side in SIDES and each.module in settings
        _require(known and -1 <= each.parent < k and len(each.position) == 2, each)
    for k, point in enumerate(points):
        _require(0 <= point.crossing < len(crossings) and -1 <= point.gradient_of < k, point)
        stored = file.get_slice(point.values)
        (length,) = stored.get_shape()
        fits = stored.get_dtype() in _STORED_TYPES and 0 < length <= point.size < 1 << 46
        _require(fits and (stored.get_dtype() == "I64") == point.is_exact, point)
    _require(any(crossings[each.crossing].side == "loss" for each in points), "no loss")
    about = {key: metadata[key] for key in ABOUT}
    recording = Recording(about, settings, crossings, points, noise)
    recording.read = file.get_tensor
    return recording


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Recording]:
    """Check a file, and yield its recording. Values are read when they are asked for."""
    import safetensors  # noqa: PLC0415

    path.stat()  # for the system's own error
    if not path.is_file():
        raise ValueError(f"{path} is not an ordinary file; it must be one from st.record")
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(safetensors.safe_open(path, "numpy", backend="pread"))
        except safetensors.SafetensorError as error:
            raise ValueError(
                f"{path} is cut short, or is not a recording from st.record ({error})"
            ) from None
        metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise ValueError(f"{path} is safetensors, but not a recording from st.record")
        if (version := metadata.get("version")) != VERSION:
            raise ValueError(
                f"{path} is a recording of version {version}; this release reads version {VERSION}"
            )
        damage = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)
        try:
            recording = _parse(file, metadata)
        except (*damage, safetensors.SafetensorError) as error:
            raise ValueError(f"{path} is a damaged recording: {error}") from None
        yield recording
