"""Holds check and repair against published wheels. See docs/corpus.md."""
