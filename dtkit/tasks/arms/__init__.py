"""What the robosuite tasks share."""
