"""What the dynamic loader will do with an installed wheel, and what the manylinux policy allows."""
