"""From a file to clean, labelled messages. Nothing here imports torch."""
