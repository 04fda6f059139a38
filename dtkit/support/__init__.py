"""Plumbing that knows nothing of robots: errors, files, devices, workers and progress."""
