"""Read the GPU code inside a binary, work out which GPUs can run it, and trim it."""
