"""`upstander doctor`: whether a site is ready to join."""
