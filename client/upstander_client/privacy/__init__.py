"""One module for each step of the mechanism, and the records that bound it."""
