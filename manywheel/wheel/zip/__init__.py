"""Read a wheel's ZIP archive in one pass, and write one by copying whatever has not changed."""
