"""Where trajectories come from: live rollouts, and the files of other runs."""
