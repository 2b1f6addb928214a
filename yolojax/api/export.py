"""`export_model`, the Python API of `yolojax export`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

import msgspec

from yolojax.config import Config
from yolojax.errors import UserError, check_choice
from yolojax.graph import with_image_size
from yolojax.runtime.console import log_to_console
from yolojax.storage.model_loading import ModelSource, open_model, require_layers

log = logging.getLogger(__name__)

ExportFormat = Literal["onnx", "litert", "darknet", "stablehlo"]
Precision = Literal["float32", "float16", "int8"]
NmsRule = Literal["iou", "diou", "own"]


@log_to_console()
def export_model(
    model: ModelSource,
    path: str | Path,
    format: ExportFormat = "onnx",
    precision: Precision = "float32",
    *,
    data: str | Path | None = None,
    max_ap_loss: float | None = None,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    config: str | Path | Config | None = None,
    image_size: int | tuple[int, int] | None = None,
    nms: NmsRule | None = None,
    score: float | None = None,
    nms_threshold: float | None = None,
    force: bool = False,
) -> list[Path]:
    """Export `model` for another runtime. All formats but Darknet's are run and checked before writing.

    Args:
        model: a run directory, a Darknet `.weights` file, a pretrained model's name, or a loaded detector,
            whose input size and NMS rule then apply.
        path: the output file. Darknet's three files take its stem.
        format: "onnx", "litert", "darknet" or "stablehlo".
        precision: "float32", or for ONNX and LiteRT "float16" or "int8".
        data: a dataset or a directory of images, which calibrates int8 and evaluates either reduced
            precision. The default for int8 is a run's own dataset.
        max_ap_loss: the most AP that a reduced precision may lose on those images. The default is 0.03.
        cfg: the `.cfg` file of Darknet weights, if it is not in their directory.
        names: a file of class names, which overrides the model's.
        config: the config that defines a run's custom backbone or head.
        image_size: the input's side, or its (width, height). The default is the model's.
        nms: add NMS to an ONNX model, with the overlap metric "iou", "diou" or, for "own", the model's.
        score: the score threshold of that NMS. The default is a loaded detector's, or 0.25.
        nms_threshold: the IoU threshold of that NMS. The default is a loaded detector's, or 0.45.
        force: overwrite existing files, and write despite `max_ap_loss`.

    Returns:
        The paths of the written files. The first contains the weights.
    """
    check_choice("format", format, get_args(ExportFormat))
    check_choice("precision", precision, get_args(Precision))
    if precision != "float32" and format not in ("onnx", "litert"):
        raise UserError(
            f'{format} has only float32. For {precision}, use `format="onnx"` or `format="litert"`'
        )
    if precision == "float32" and data:
        raise UserError('`data` calibrates and evaluates a reduced precision. Add `precision="int8"`')
    thresholds = {"score": score, "nms_threshold": nms_threshold}
    threshold_overrides = {name: float(value) for name, value in thresholds.items() if value is not None}
    for name, value in threshold_overrides.items():
        if not 0 <= value <= 1:
            raise UserError(f"`{name}` must be from 0 to 1, got {value}")
    if nms is not None:
        check_choice("nms", nms, get_args(NmsRule))
        if format != "onnx":
            raise UserError(f"NMS can be embedded in an ONNX model, but not in {format}. Omit `nms`")
    elif threshold_overrides:
        raise UserError('`score` and `nms_threshold` configure the NMS in an ONNX model. Add `nms="own"`')

    loaded_model = require_layers(open_model(model, cfg=cfg, names=names, config=config))
    graph = loaded_model.graph if image_size is None else with_image_size(loaded_model.graph, image_size)
    if nms in ("iou", "diou"):
        graph = msgspec.structs.replace(graph, nms=nms)
    loaded_model, path = replace(loaded_model, graph=graph), Path(path).expanduser()

    # Each format imports its dependencies on demand: a Darknet export needs neither JAX nor ONNX.
    match format:
        case "darknet":
            from yolojax.export.darknet import export_darknet

            paths = export_darknet(loaded_model, path, force=force)
        case "onnx" | "litert":
            from yolojax.api.export_data import open_export_data
            from yolojax.export.edge import DEFAULT_MAX_AP_LOSS, export_edge_model
            from yolojax.export.onnx.model import NmsThresholds
            from yolojax.inference.detector import Detector

            defaults = NmsThresholds()
            if isinstance(model, Detector):
                defaults = NmsThresholds(float(model.score), float(model.nms_threshold))
            paths = export_edge_model(
                loaded_model,
                path,
                format,
                precision,
                data=open_export_data(model, loaded_model, data) if data or precision == "int8" else None,
                thresholds=defaults._replace(**threshold_overrides) if nms else None,
                max_ap_loss=DEFAULT_MAX_AP_LOSS if max_ap_loss is None else max_ap_loss,
                force=force,
            )
        case "stablehlo":
            from yolojax.export.stablehlo import export_stablehlo

            paths = export_stablehlo(loaded_model, path, force=force)
    for written_path in paths:
        log.info("Wrote %s (%s bytes)", written_path, f"{written_path.stat().st_size:,}")
    return paths
