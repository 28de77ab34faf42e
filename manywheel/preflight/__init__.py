"""Test a wheel as a user would: install it, import it with no variables set, and see what ld.so loads."""
