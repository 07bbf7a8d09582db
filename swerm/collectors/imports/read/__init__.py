"""Reads files into attempts: checked and sealed trajectories, with what the later steps need to know of each."""
