"""Export to other runtimes. The entry points are `edge` (ONNX and LiteRT), `darknet` and `stablehlo`."""
