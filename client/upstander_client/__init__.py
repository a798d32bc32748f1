"""Everything that runs at a site."""

import os

import upstander_common  # noqa: F401  (turns Flower's telemetry off before anything imports it)

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
