"""Test a wheel as a user would: install it, import it in a clean environment, and see what ld.so loads."""
