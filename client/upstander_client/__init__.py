"""From a site's rows to a noised update."""

import upstander_detector  # noqa: F401  (turns the libraries' telemetry off before they load)
