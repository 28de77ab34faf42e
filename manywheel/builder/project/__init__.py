"""Read a project's build files without running them, for `init` and for the builder's error messages."""
