"""Keeps a replay's position inside a saved state of the CPU's generator.

Such a state holds each of its 624 words in 64 bits. PyTorch writes the upper halves
as zeros and ignores them when it reads, so they have room for a stamp.

A stamp is the bytes `samedice`, its version and its text's length as two little-endian 16-bit
numbers, the text's CRC-32, and the text: the position in JSON, or `{}` without a replay.
"""

import json
import struct
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samedice._arrays import Array

_MAGIC, _VERSION = b"samedice", 1
_HEADER = struct.Struct("<8sHHI")
_STATE_BYTES, _WORDS = 5056, slice(24, 24 + 8 * 624)


def _room(state: Tensor) -> Array:
    return state.numpy()[_WORDS].reshape(-1, 8)[:, 4:]


def write(state: Tensor, position: dict[str, Any]) -> None:
    """Write a position into the CPU generator's state."""
    text = json.dumps(position).encode()
    record = _HEADER.pack(_MAGIC, _VERSION, len(text), zlib.crc32(text)) + text
    room = _room(state)
    room[:] = np.frombuffer(record.ljust(room.size, b"\0"), np.uint8).reshape(room.shape)


def read(state: Any) -> dict[str, Any] | None:
    """Return the position in a state, if it has one."""
    kind = (state.dtype, state.is_cpu, state.shape) if isinstance(state, Tensor) else None
    if kind != (torch.uint8, True, (_STATE_BYTES,)):  # PyTorch will say what is wrong with it
        return None
    record = _room(state).tobytes()
    magic, version, length, checksum = _HEADER.unpack_from(record)
    if magic != _MAGIC:
        return None
    if version != _VERSION:
        raise ValueError(f"new_state has a replay's stamp of version {version}; this reads 1")
    text = record[_HEADER.size : _HEADER.size + length]
    if zlib.crc32(text) != checksum:
        raise ValueError("new_state has a replay's stamp that is damaged: its checksum is wrong")
    position: dict[str, Any] = json.loads(text)
    return position
