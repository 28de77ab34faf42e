"""The rules of `manywheel check`. Each module yields the findings about one subject."""
