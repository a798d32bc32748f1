"""What a site fits without noise, and the check before a model answers."""
