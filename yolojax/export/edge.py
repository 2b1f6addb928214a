"""The ONNX and LiteRT exports, in each precision. Both start from one ONNX graph."""

from pathlib import Path
from typing import Literal

import onnx

from yolojax.export.metadata import build_metadata
from yolojax.export.onnx.model import NmsThresholds, build_onnx_model
from yolojax.export.onnx.precision import convert_to_float16, convert_to_int8
from yolojax.export.quantization.plan import QuantizationPlan
from yolojax.export.quantization.sensitivity import plan_quantization
from yolojax.export.reduced_precision import ExportData, Variant, check_accuracy
from yolojax.export.verification import generate_probe_images, verify_nms, verify_outputs
from yolojax.models.exported import OnnxProgram, import_litert, open_exported_model
from yolojax.models.model import Model
from yolojax.runtime.atomic_write import stage_files

DEFAULT_MAX_AP_LOSS = 0.03
SUFFIXES = {"onnx": ".onnx", "litert": ".tflite"}

type EdgeFormat = Literal["onnx", "litert"]


def export_edge_model(
    model: Model,
    path: Path,
    format: EdgeFormat = "onnx",
    precision: str = "float32",
    *,
    data: ExportData | None = None,
    thresholds: NmsThresholds | None = None,
    max_ap_loss: float = DEFAULT_MAX_AP_LOSS,
    force: bool = False,
) -> list[Path]:
    """Write `model` to `path` after verifying it in its runtime.

    `thresholds` adds NMS to an ONNX model. int8 needs `data`, and float16 is evaluated on it if it is given.
    """
    if format == "litert":
        import_litert()

    def open_variant(variant_precision: str, content: bytes) -> Variant:
        return Variant(
            variant_precision, open_exported_model(content, Path(path.stem + SUFFIXES[format])), len(content)
        )

    with stage_files([path], force=force) as (temporary_path,):
        proto, images = build_onnx_model(model, thresholds), generate_probe_images(model.graph)
        content = _serialize_model(proto, model, format, "float32")
        baseline = open_variant("float32", content)
        verify_outputs(model, images, *baseline.predict_candidates(images))
        if thresholds:
            outputs = OnnxProgram(content).session.run(None, {"images": images.transpose(0, 3, 1, 2)})
            verify_nms(model.graph, thresholds, *outputs)
        if precision != "float32":
            plan = None
            if precision == "int8" and data:
                plan = plan_quantization(
                    build_onnx_model(model), model.graph, data.load_calibration_images(model.graph)
                )
            content = _serialize_model(proto, model, format, precision, plan)
            reduced = open_variant(precision, content)
            if data:
                check_accuracy(baseline, reduced, data, max_ap_loss, force=force)
            else:
                verify_outputs(model, images, *reduced.predict_candidates(images), is_half=True)
        temporary_path.write_bytes(content)
    return [path]


def _serialize_model(
    proto: onnx.ModelProto,
    model: Model,
    format: EdgeFormat,
    precision: str,
    plan: QuantizationPlan | None = None,
) -> bytes:
    if format == "litert":
        from yolojax.export.litert.translation import translate_model

        return translate_model(
            proto, build_metadata(model, "NHWC"), plan, half_weights=precision == "float16"
        )
    if plan:
        return convert_to_int8(proto, plan).SerializeToString()
    return (convert_to_float16(proto) if precision == "float16" else proto).SerializeToString()
