"""A builder of a LiteRT flatbuffer."""

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from yolojax.models.exported import import_litert

schema = import_litert().schema_py_generated

BUFFER_ALIGNMENT = 16
_MAX_DEPRECATED_CODE = 127

type Quantization = tuple[Any, Any]  # scales and zero points: scalars, or one of each for every channel


class _VectorSharingBuilder(flatbuffers.Builder):
    """Stores equal vectors once. Per-channel zero points would otherwise be a tenth of a small model."""

    def __init__(self) -> None:
        super().__init__()
        self._offsets: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        if (key := (x.dtype.str, x.tobytes())) not in self._offsets:
            self.Prep(BUFFER_ALIGNMENT if x.dtype == np.uint8 else x.itemsize, x.nbytes)
            self._offsets[key] = super().CreateNumpyVector(x)
        return self._offsets[key]


class LiteRtBuilder:
    """Collects tensors, which are identified by index, and operators."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self._operators: list[Any] = []
        self._buffers = [schema.BufferT()]  # the first is empty by convention
        self._codes: list[int] = []

    def add_tensor(
        self,
        shape: Sequence[int],
        dtype: Any = np.float32,
        quantization: Quantization | None = None,
        axis: int = 0,
    ) -> int:
        tensor = schema.TensorT(np.int32(shape), getattr(schema.TensorType, np.dtype(dtype).name.upper()))
        if quantization:
            scales, zero_points = np.broadcast_arrays(*map(np.atleast_1d, quantization))
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales.astype(np.float32),
                zeroPoint=zero_points.astype(np.int64),
                quantizedDimension=axis,
            )
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def add_constant(self, array: np.ndarray, quantization: Quantization | None = None, axis: int = 0) -> int:
        index = self.add_tensor(array.shape, array.dtype, quantization, axis)
        self.tensors[index].buffer = self._add_buffer(array.tobytes())
        return index

    def add_operator(self, name: str, inputs: Sequence[int], output: int, options: Any = None) -> int:
        """Add the builtin operator `name`, and return `output`."""
        if (code := getattr(schema.BuiltinOperator, name)) not in self._codes:
            self._codes.append(code)
        operator = schema.OperatorT(self._codes.index(code), np.int32(inputs), np.int32([output]))
        if options:
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__.removesuffix("T")
            )
            operator.builtinOptions = options
        self._operators.append(operator)
        return output

    def serialize(
        self, inputs: Mapping[str, int], outputs: Mapping[str, int], metadata: Mapping[str, bytes]
    ) -> bytes:
        for name, index in {**inputs, **outputs}.items():
            self.tensors[index].name = name
        maps = ([schema.TensorMapT(*item) for item in tensors.items()] for tensors in (inputs, outputs))
        model = schema.ModelT(
            version=3,
            operatorCodes=[
                schema.OperatorCodeT(min(code, _MAX_DEPRECATED_CODE), builtinCode=code)
                for code in self._codes
            ],
            subgraphs=[
                schema.SubGraphT(self.tensors, [*inputs.values()], [*outputs.values()], self._operators)
            ],
            metadata=[
                schema.MetadataT(name, self._add_buffer(content)) for name, content in metadata.items()
            ],
            buffers=self._buffers,
            signatureDefs=[schema.SignatureDefT(*maps, "serving_default")],
        )
        builder = _VectorSharingBuilder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _add_buffer(self, content: bytes) -> int:
        self._buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
        return len(self._buffers) - 1
