"""Facts about runtimes and build lanes, kept as data and validated on load."""
