"""What a site answers to the server."""
