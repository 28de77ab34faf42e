"""Build, repair, test and publish Linux wheels. The public Python interface is `manywheel.api`."""

__version__ = "0.4.0"
