"""The tasks, one file each. `finding.py` lists them."""
