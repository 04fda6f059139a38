"""Simulation: tasks, the compiled controller, environments and rollouts."""
