"""Reading an `.onnx` or `.tflite` file that `export` wrote, and running it in its own runtime."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import msgspec
import numpy as np

from yolojax.errors import UserError
from yolojax.graph import Graph
from yolojax.models.model import ExportedProgram, Model

EXPORTED_SUFFIXES = (".onnx", ".tflite")
LITERT_METADATA_NAME = "yolojax"


class _Metadata(msgspec.Struct):
    """The entries of `export.metadata.build_metadata` that detection needs."""

    names: tuple[str, ...]
    width: int
    height: int
    resize: Literal["stretch", "letterbox"]
    nms: Literal["iou", "diou"]
    nms_exponent: float = 0.6
    letterbox_alignment: Literal["center", "top_left"] = "center"
    pad_value: int = 128
    tile_size: int = 0
    interpolation: Literal["bilinear", "darknet"] = "bilinear"
    category_ids: tuple[int, ...] | None = None
    score: float | None = None  # these two are the thresholds of any embedded NMS
    nms_threshold: float | None = None


class OnnxProgram:
    def __init__(self, content: bytes) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads this on import
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # NMS needs the cores next
        options.log_severity_level = 3  # errors
        # A model that is given as bytes cannot refer to other files.
        self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self.channels = self.session.get_inputs()[0].shape[1]

    def read_metadata(self) -> dict[str, Any]:
        entries = self.session.get_modelmeta().custom_metadata_map
        return entries | {key: json.loads(entries[key]) for key in entries.keys() & {"names", "category_ids"}}

    def __call__(self, images: np.ndarray) -> Sequence[np.ndarray]:
        return self.session.run(["boxes", "scores"], {"images": images.transpose(0, 3, 1, 2)})


class LiteRtProgram:
    def __init__(self, content: bytes) -> None:
        from yolojax.runtime.threads import CPU_COUNT

        interpreter = import_litert().interpreter.Interpreter(model_content=content, num_threads=CPU_COUNT)
        self._content, self._run, self._lock = content, interpreter.get_signature_runner(), threading.Lock()
        self.channels = int(interpreter.get_input_details()[0]["shape"][-1])

    def read_metadata(self) -> dict[str, Any]:
        model = import_litert().schema_py_generated.Model.GetRootAs(self._content)
        entries = map(model.Metadata, range(model.MetadataLength()))
        buffers = {entry.Name().decode(): model.Buffers(entry.Buffer()) for entry in entries}
        return json.loads(buffers[LITERT_METADATA_NAME].DataAsNumpy().tobytes())

    def __call__(self, images: np.ndarray) -> Sequence[np.ndarray]:
        with self._lock:  # an interpreter has one set of buffers
            outputs = [self._run(images=image[None]) for image in images]
        return [np.concatenate([output[name] for output in outputs]) for name in ("boxes", "scores")]


def import_litert() -> ModuleType:
    try:
        import ai_edge_litert.interpreter
        import ai_edge_litert.schema_py_generated
    except ModuleNotFoundError:
        raise UserError('LiteRT files need an extra: pip install "yolojax[litert]"') from None
    return ai_edge_litert


def open_exported_model(content: bytes, path: Path) -> Model:
    """Return a model without layers, whose `program` runs `content`. The suffix of `path` is its format."""
    try:
        program = (LiteRtProgram if path.suffix.lower() == ".tflite" else OnnxProgram)(content)
    except UserError:
        raise
    except Exception as error:  # ONNX Runtime's exceptions have no other common base
        raise UserError(f"{path}: is corrupt, or not a {path.suffix} model ({str(error)[:200]})") from None
    try:
        metadata = msgspec.convert(program.read_metadata(), _Metadata, strict=False)
    except ValueError, KeyError:
        raise UserError(
            f"{path}: lacks yolojax's metadata. Give a file that `yolojax export` wrote"
        ) from None
    shared_names = "nms", "nms_exponent", "letterbox_alignment", "pad_value", "tile_size"
    graph = Graph(
        (),
        metadata.width,
        metadata.height,
        program.channels,
        letterbox=metadata.resize == "letterbox",
        resize=metadata.interpolation,
        **_select_fields(metadata, shared_names),
    )
    exported = ExportedProgram(program, _select_fields(metadata, ("score", "nms_threshold")))
    return Model(graph, {}, metadata.names, metadata.category_ids, program=exported)


def _select_fields(metadata: _Metadata, names: Sequence[str]) -> Mapping[str, Any]:
    return {name: value for name in names if (value := getattr(metadata, name)) is not None}
