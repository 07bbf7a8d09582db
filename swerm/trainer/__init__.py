"""Fine-tuning on the one YES or NO token."""
