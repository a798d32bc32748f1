"""A site's folder and its rows."""
