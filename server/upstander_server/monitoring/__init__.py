"""A run as others see it: the status page, the metrics and the report."""
