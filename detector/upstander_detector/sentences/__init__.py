"""The public, model-written sentences that ship with Upstander."""
