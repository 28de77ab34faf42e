"""The static package index: publish wheels to it, and promote, yank and prune them.

An index has three channels: release, test (for release candidates) and nightly. Each channel has a folder for
each variant, such as cu130. The index is kept in a store: a folder, an S3 bucket or a GitHub repository.
"""
