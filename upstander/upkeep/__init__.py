"""Erasing, backing up, restoring, and looking after a folder's models."""
