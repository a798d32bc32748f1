"""From a text to a verdict. Nothing here knows of a federation or a queue."""

import os

import upstander_common  # noqa: F401  (turns Flower's telemetry off before anything imports it)

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# ONNX Runtime reports to Microsoft from its import onwards, before its own switch can be reached.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Transformers otherwise downloads compiled kernels from the hub and runs them, on a GPU.
os.environ["USE_HUB_KERNELS"] = "NO"
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
# oneDNN keeps a kernel for every batch shape, and batches of text come in thousands of shapes.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "16")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
