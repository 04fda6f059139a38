"""Simulation that knows no task: the compiled controller, robosuite, vectors of environments, rendering."""
