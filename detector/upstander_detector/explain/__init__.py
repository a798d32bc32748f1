"""Why the detector gave a verdict."""
