"""Decoding as ONNX nodes. Candidates are in the same order as in `Head.decode`."""

from collections.abc import Sequence

from yolojax.export.onnx.nodes import Nodes
from yolojax.graph import Graph
from yolojax.heads import build_head


def add_decoding(op: Nodes, graph: Graph, layer_outputs: Sequence[str]) -> int:
    """Add the outputs `boxes` [batch, N, 4] and `scores` [batch, N, classes], and return N."""
    head, candidates = build_head(graph), []
    op.scope = "decode"
    for index in graph.heads:
        candidates.append(head.add_onnx_decoding(op, index, layer_outputs[index]))
    boxes, scores, counts = zip(*candidates, strict=True)
    op.concat(boxes, 1, output="boxes")
    op.concat(scores, 1, output="scores")
    return sum(counts)
