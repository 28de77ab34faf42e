"""The GPU code inside a binary: reading it, judging which GPUs it serves, and trimming it."""
