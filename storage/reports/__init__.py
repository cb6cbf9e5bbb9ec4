"""Read-only queries across several tables, for the console, the API and the metrics.

Start with `visible_sessions.py`, which decides what one viewer may see.
"""
