"""Saying what will break for users, from a wheel's inventory alone. Nothing is run or changed."""
