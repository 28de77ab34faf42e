"""The steps that take a build from source to tested wheels, and the other steps of a CI run."""
