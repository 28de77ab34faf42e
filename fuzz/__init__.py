"""Fuzzing the parsers: `make fuzz`, and a short seeded run in the tests."""
