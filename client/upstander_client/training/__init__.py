"""From a shard to an update."""
