"""Live rollouts: which are wanted, how they are scheduled, and the agents that make them."""
