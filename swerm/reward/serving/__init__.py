"""`swerm serve`: scores and rewards over HTTP, and the client that the trainers' adapters use."""
