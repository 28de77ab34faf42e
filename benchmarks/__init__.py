"""Time manywheel beside the tools that it replaces, and check the speed targets. Run `make bench`.

A contender is one timed command. Its peer is the contender that does the same work with another tool. The
floor is the least work that any repair must do.

by_hand, floor, rezip and probe run inside the timed processes, so each imports only what it needs.
"""
