"""Building one wheel of the matrix with the project's own backend."""
