"""A site's programs put together: its client, its moderators' decisions and its own model."""
