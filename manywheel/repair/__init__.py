"""`manywheel repair`: write a wheel that loads with no environment set up.

`planner` decides everything first, and `write` then carries the plan out and verifies the result.
"""
