"""Networks, losses and policies: all of the torch code that roles share."""
