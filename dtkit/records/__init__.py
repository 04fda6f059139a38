"""What was recorded: episodes, the meaning of their columns, their pictures and their rewards."""
