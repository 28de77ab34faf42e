"""Read and write the wheel format: file names, metadata and the ZIP archive."""
