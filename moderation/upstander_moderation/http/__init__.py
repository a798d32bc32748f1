"""The routes, and what every request passes first."""
