"""The ensemble: pretrained members, adapters, heads and their fusion."""
