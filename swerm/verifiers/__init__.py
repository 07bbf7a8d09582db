"""What gives a trajectory a score."""
