"""Declare each command's options, and merge them from flags, variables and the config."""
