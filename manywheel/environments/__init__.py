"""Find Python interpreters, and make virtual environments to build and test in."""
