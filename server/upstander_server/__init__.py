"""The coordinator's end. It never sees text, and runs without torch."""

import upstander_common  # noqa: F401  (turns Flower's telemetry off before anything imports it)
