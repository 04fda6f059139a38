"""A run is a folder: what made it, its checkpoints, its scores, and how older ones are read."""
