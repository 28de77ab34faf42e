"""The part of a repair that knows torch, GPU runtimes and device code. Its facts are the catalog's."""
