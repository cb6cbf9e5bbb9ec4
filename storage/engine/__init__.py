"""The two database engines, and what works beside them: direct connections, migrations and vacuuming.

Start with `database.py`, the interface that `sqlite.py` and `postgres.py` implement.
"""
