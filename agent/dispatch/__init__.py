"""Dispatch: runs the sessions that have work to do, and wakes the background loops when their rows change.

`base` has the interface. `local` implements it for one process, and `cluster` for replicas on PostgreSQL.
"""
