"""The metadata of an ONNX, LiteRT or StableHLO export."""

from typing import Any

from yolojax import __version__
from yolojax.images.bit_depth import CONVERSION_RULE
from yolojax.models.model import Model


def build_metadata(model: Model, layout: str) -> dict[str, Any]:
    """Return the class names and the pre- and postprocessing parameters. `layout` is NCHW or NHWC."""
    graph = model.graph
    color_space = "RGB" if graph.channels == 3 else "grey"
    padding = {"pad_value": graph.pad_value, "letterbox_alignment": graph.letterbox_alignment}
    return {
        "names": list(model.names),
        **({"category_ids": list(model.category_ids)} if model.category_ids else {}),
        "width": graph.width,
        "height": graph.height,
        "resize": "letterbox" if graph.letterbox else "stretch",
        **(padding if graph.letterbox else {}),
        **({"tile_size": graph.tile_size} if graph.tile_size else {}),
        **({"interpolation": graph.resize} if graph.resize != "bilinear" else {}),
        "input": f"float32 {layout}, {color_space} divided by 255, resized bilinearly",
        "high_bit_depth": CONVERSION_RULE,
        "boxes": "x0, y0, x1, y1 in input pixels",
        "nms": graph.nms,
        **({"nms_exponent": graph.nms_exponent} if graph.nms == "diou" else {}),
        "yolojax": __version__,
    }
