"""Assembly of an ONNX model with folded batch norm, box decoding, a dynamic batch size and optional NMS."""

import json
from typing import NamedTuple

import jax
import onnx

from yolojax import __version__
from yolojax.errors import UserError
from yolojax.export.metadata import build_metadata
from yolojax.export.onnx.decoding import add_decoding
from yolojax.export.onnx.network import add_network
from yolojax.export.onnx.nms import add_nms
from yolojax.export.onnx.nodes import Nodes
from yolojax.graph import with_logits
from yolojax.models.batch_norm_folding import fold_batch_norm
from yolojax.models.model import Model

OPSET = 13  # the first with per-channel quantisation, and the latest that TensorRT 8.0 reads
IR_VERSION = 7  # the minimum for that opset; older runtimes reject later versions
MAX_WEIGHT_BYTES = 2_100_000_000  # a protocol buffer is limited to 2 GiB


class NmsThresholds(NamedTuple):
    score: float = 0.25
    nms_threshold: float = 0.45


def build_onnx_model(model: Model, thresholds: NmsThresholds | None = None) -> onnx.ModelProto:
    """Build a model from `images` [batch, C, H, W] to `boxes`, `scores` and, with NMS, `detections`."""
    graph, variables = fold_batch_norm(with_logits(model.graph), model.variables)
    if (weight_bytes := sum(array.nbytes for array in jax.tree.leaves(variables))) > MAX_WEIGHT_BYTES:
        raise UserError(
            f'{weight_bytes:,} bytes of weights exceed the 2 GiB ONNX file limit. Use `format="darknet"`'
        )
    op = Nodes()
    candidate_count = add_decoding(op, graph, add_network(op, graph, variables, "images"))
    shapes: dict[str, list[int | str]] = {
        "images": ["batch", graph.channels, graph.height, graph.width],
        "boxes": ["batch", candidate_count, 4],
        "scores": ["batch", candidate_count, graph.classes],
    }
    metadata = build_metadata(model, "NCHW")
    if thresholds:
        add_nms(op, graph, candidate_count, *thresholds)
        shapes["detections"] = ["kept", 7]
        metadata |= {"detections": "image, x0, y0, x1, y1, score, class", **thresholds._asdict()}

    input_info, *output_infos = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in shapes.items()
    )
    proto = onnx.helper.make_model(
        onnx.helper.make_graph(op.nodes, "yolojax", [input_info], output_infos, op.constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="yolojax",
        producer_version=__version__,
    )
    for key, value in metadata.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        proto.metadata_props.add(key=key, value=text)
    return proto
