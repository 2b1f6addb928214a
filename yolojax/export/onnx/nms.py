"""NMS as ONNX nodes. ONNX's operator has only IoU, so DIoU-NMS is a loop."""

import onnx
from onnx.helper import make_graph, make_tensor_value_info

from yolojax.export.onnx.nodes import Nodes
from yolojax.graph import Graph

_BOOL, _FLOAT, _INT64 = onnx.TensorProto.BOOL, onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
_MIN_DENOMINATOR = 1e-12


def add_nms(op: Nodes, graph: Graph, candidate_count: int, score: float, threshold: float) -> None:
    """Add the output `detections` [K, 7], whose rows are (image, x0, y0, x1, y1, score, class)."""
    op.scope = "nms"
    class_scores = op("Transpose", "scores", perm=[0, 2, 1])
    # At an IoU threshold of 1 the operator only sorts each class's candidates.
    limits = [candidate_count], [float(threshold) if graph.nms == "iou" else 1.0], [float(score)]
    indices = op("NonMaxSuppression", "boxes", class_scores, *limits)  # rows of (image, class, candidate)
    float_indices = op("Cast", indices, to=_FLOAT)
    boxes = op("GatherND", "boxes", op("Gather", indices, [0, 2], axis=1))
    scores = op("Unsqueeze", op("GatherND", class_scores, indices), [1])
    columns = [op.slice(float_indices, 1, 0, 1), boxes, scores, op.slice(float_indices, 1, 1, 2)]
    if graph.nms == "iou":
        op.concat(columns, 1, output="detections")
        return
    rows, body = op.concat(columns, 1), _build_diou_iteration(threshold, graph.nms_exponent)
    loop_inputs = ["", _add_is_not_empty(op, rows), rows]
    op.nodes.append(
        onnx.helper.make_node("Loop", loop_inputs, ["nms/none", "nms/kept"], "nms/Loop", body=body)
    )
    op("Reshape", "nms/kept", [-1, 7], output="detections")


def _build_diou_iteration(threshold: float, exponent: float) -> onnx.GraphProto:
    """Return a loop body that outputs the first of its rows [R, 7], and drops it and those it suppresses."""
    op = Nodes()
    op.scope = "diou"
    first, others = op("Slice", "rows", [0], [1], [0], output="first"), op.slice("rows", 0, 1, 2**62)
    starts, ends = ([op.slice(rows, 1, index, index + 2) for rows in (first, others)] for index in (1, 3))

    def add_area(start: str, end: str) -> str:
        return op("ReduceProd", op("Relu", op("Sub", end, start)), axes=[1], keepdims=0)

    def add_squared_distance(a: str, b: str) -> str:
        return op("ReduceSumSquare", op("Sub", a, b), axes=[1], keepdims=0)

    intersection = add_area(op("Max", *starts), op("Min", *ends))
    union = op("Sub", op("Add", *map(add_area, starts, ends, strict=True)), intersection)
    centers = (op("Mul", op("Add", start, end), 0.5) for start, end in zip(starts, ends, strict=True))
    diagonal = op("Max", add_squared_distance(op("Min", *starts), op("Max", *ends)), _MIN_DENOMINATOR)
    penalty = op("Pow", op("Div", add_squared_distance(*centers), diagonal), float(exponent))
    diou = op("Sub", op("Div", intersection, op("Max", union, _MIN_DENOMINATOR)), penalty)
    image_and_class = (op("Gather", rows, [0, 6], axis=1) for rows in (first, others))
    is_same_group = op("Less", add_squared_distance(*image_and_class), 0.5)
    is_suppressed = op("And", is_same_group, op("Greater", diou, float(threshold)))
    remaining = op("Compress", others, op("Not", is_suppressed), axis=0, output="remaining")
    inputs = [("iteration", _INT64, []), ("condition", _BOOL, []), ("rows", _FLOAT, [None, 7])]
    outputs = [
        (_add_is_not_empty(op, remaining), _BOOL, []),
        (remaining, _FLOAT, [None, 7]),
        (first, _FLOAT, [1, 7]),
    ]
    infos = ([make_tensor_value_info(*value) for value in values] for values in (inputs, outputs))  # type: ignore[arg-type]
    return make_graph(op.nodes, "diou_nms", next(infos), next(infos), op.constants)


def _add_is_not_empty(op: Nodes, x: str) -> str:
    return op("Greater", op("Size", x), 0)
