"""A model run by ONNX Runtime. Nothing here imports torch."""
