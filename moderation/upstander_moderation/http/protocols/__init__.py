"""OpenAI's and Perspective's protocols, so that their clients can call this service."""
