"""`manywheel repair`: write a wheel that loads without LD_LIBRARY_PATH or any other setup.

`planner` decides everything first, and `write` then carries the plan out and verifies the result.
"""
