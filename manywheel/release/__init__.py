"""From a branch cut to a published index."""
