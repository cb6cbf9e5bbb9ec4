"""The queries, in about one module for each table.

Each query is a plain function that takes a connection first, so it runs through `Database.read` or `Database.write`,
or inside a larger transaction. Start with `sessions.py`.
"""
