"""Time manywheel beside its peers, and hold it to the speed targets. Run `make bench`."""
