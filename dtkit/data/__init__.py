"""Data: datasets, rewards, file formats and generated demonstrations."""
