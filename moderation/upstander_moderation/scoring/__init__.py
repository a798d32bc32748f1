"""The model that answers now, and how requests reach it."""
