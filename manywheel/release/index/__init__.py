"""The static package index: publish wheels to it, and promote, yank and prune them."""
