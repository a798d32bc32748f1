"""Chat platforms, joined to the moderation service through its API and its webhook."""
