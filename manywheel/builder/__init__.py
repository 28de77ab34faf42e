"""Build one wheel of the matrix with the project's own build backend, and write a first config."""
