"""Find Pythons and GPU toolkits, and make the virtual environments that wheels are built and tested in."""
