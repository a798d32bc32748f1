"""A detector over a file: scoring, calibrating and personalising."""
