"""Take other people's projects from `manywheel init` to tested wheels. Run it with `make adopt`."""
