"""Post-training int8 quantisation of an ONNX graph, for the ONNX and LiteRT exports."""
