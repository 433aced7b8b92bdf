"""How a user's own code is named and loaded, and how it logs."""
