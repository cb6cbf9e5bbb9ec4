"""Subagents: child sessions that the model starts to work in the background. Start reading at `feature`."""
