"""Read, edit and create ELF files of any word size and byte order."""
