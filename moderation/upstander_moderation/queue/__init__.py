"""The messages that wait for a moderator, and what was done about them."""
