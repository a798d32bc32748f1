"""The HTTP service, the review page, and the corrections that moderators make."""
