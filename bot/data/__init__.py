"""Looks after stored data over time.

`backup.py` and `restore.py` write and read backups, `prune.py` applies retention, `erase.py` erases a person, and
`purge.py` finishes deletions on disk. Features take part through `hooks.py`.
"""
