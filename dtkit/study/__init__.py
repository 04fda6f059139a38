"""Studies: grids of datasets, rewards, methods and seeds."""
