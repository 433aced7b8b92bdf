"""`apex sweep`: many runs from one file."""
