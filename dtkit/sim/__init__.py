"""Simulation that knows no task: the compiled controller, robosuite, rendering."""
