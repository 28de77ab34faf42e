"""`manywheel check`: report what will break for a wheel's users, without running or changing anything."""
