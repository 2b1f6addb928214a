"""Reads float32 tensors from a PyTorch checkpoint, without PyTorch and without running code from it."""

import io
import math
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolojax.errors import UserError

MAX_PICKLE_BYTES = 16 << 20  # the structure only: tensor data is in other archive members


class _Tensor(NamedTuple):
    """The leading arguments of `torch._utils._rebuild_tensor_v2`."""

    storage: tuple[Any, ...]  # ("storage", element type, archive member, device, element count)
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """Resolves only the four names that a state dict needs, and none of them to PyTorch's code."""

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *arguments: _Tensor(*arguments[:4])
            case "torch", "FloatStorage" | "LongStorage":
                return name
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, but only float32 weights are read")

    def persistent_load(self, storage: Any) -> Any:
        return storage


class TorchCheckpoint:
    """The state dict in the zip `archive` of the file `path`: its "model" entry, or else all of it."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._path, self._archive = path, archive
        try:
            (member,) = (info for info in archive.infolist() if info.filename.endswith("/data.pkl"))
            if member.file_size > MAX_PICKLE_BYTES:
                raise ValueError(f"its pickle exceeds {MAX_PICKLE_BYTES >> 20} MiB")
            contents = _Unpickler(io.BytesIO(archive.read(member))).load()
            entries = contents.get("model", contents).items()
            self._tensors = {name: tensor for name, tensor in entries if isinstance(tensor, _Tensor)}
            self.shapes = {name: tuple(map(int, tensor.shape)) for name, tensor in self._tensors.items()}
        except Exception as error:  # a malformed pickle can raise almost any type
            raise UserError(f"{path}: is not a PyTorch state dict that can be read: {error}") from None
        self._data_directory = member.filename.removesuffix(".pkl")

    def read_tensor(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Return the tensor `name`, which must have `shape` and be finite."""
        if self.shapes.get(name) != shape:
            actual = self.shapes.get(name, "no such tensor")
            raise UserError(f"{self._path}: expected {name} to have shape {shape}, got {actual}")
        try:
            array = self._read_array(self._tensors[name], shape)
        except Exception as error:  # likewise for a malformed tensor or archive member
            raise UserError(f"{self._path}: {name} is corrupt: {error}") from None
        if not np.isfinite(array).all():
            raise UserError(f"{self._path}: {name} has non-finite values. Use an earlier checkpoint")
        return array

    def _read_array(self, tensor: _Tensor, shape: tuple[int, ...]) -> np.ndarray:
        _, element_type, member_name, *_ = tensor.storage
        if element_type != "FloatStorage":
            raise ValueError(f"expected FloatStorage, got {element_type}")
        with self._archive.open(f"{self._data_directory}/{member_name}") as file:
            file.seek(4 * tensor.offset)
            data = file.read(4 * math.prod(shape))
        if len(data) != 4 * math.prod(shape):
            raise ValueError(f"expected {4 * math.prod(shape):,} bytes, got {len(data):,}")
        # Unlike `as_strided`, this constructor checks the strides against the buffer's size.
        return np.ndarray(shape, "<f4", data, strides=[4 * stride for stride in tensor.strides]).copy()
