"""Presentation: plots, video, widgets, reports and the command line."""
