"""Everything that Threadhand stores, on SQLite or PostgreSQL.

`records` has the stored data as dataclasses, `queries` reads and writes them, and `engine.database` runs the queries.
`open.py` opens the database. `deletion` and `lifecycle` remove data and back it up.
"""
