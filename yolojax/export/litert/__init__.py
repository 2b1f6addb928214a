"""LiteRT (TensorFlow Lite) export, by translating the ONNX graph. It needs no converter."""
