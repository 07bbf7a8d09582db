"""Prints what the stages return, one file for each stage. Only the commands and the flows use it."""
