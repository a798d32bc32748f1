"""From a row to normalised text and windows. Nothing here imports torch."""
