"""The three papers' tables, rerun."""
