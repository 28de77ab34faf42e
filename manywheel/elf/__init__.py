"""ELF files of any word size and byte order, read from anything that offers random access."""
