"""Declare each command's options, and merge them from flags, variables and the config.

An option is one dataclass field. Its flag, environment variable, config key, schema entry, API keyword and
documentation are all derived from that field. `--help` imports this package, so slow imports are local.
"""
