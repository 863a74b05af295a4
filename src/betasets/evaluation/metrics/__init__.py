"""The risk and the size of sets on labeled rows."""
