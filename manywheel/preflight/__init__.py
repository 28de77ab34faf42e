"""Proof by doing: install the wheel, import it with nothing set, and see what the real loader maps."""
