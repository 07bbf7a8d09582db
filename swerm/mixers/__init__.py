"""Split, filter, balance and ablate, on the narrow columns of the store."""
