"""`bench` and `bench-det`: grids of trials that run the other commands, and their tables."""
