"""Dispatch: runs the sessions that have work to do, and wakes the background loops when their rows change."""
