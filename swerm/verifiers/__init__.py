"""What gives a trajectory a score. verifier.py says what a verifier is, and reward_model.py lists the kinds."""
