"""Test check and repair on the published wheels in wheels.yml. Run `make corpus`.

Each test is a generator that yields a message for every problem that it finds.
"""
