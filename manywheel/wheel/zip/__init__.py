"""Wheels as ZIP files: read in one pass, written by copying whatever has not changed."""
