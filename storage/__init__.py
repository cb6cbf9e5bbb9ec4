"""The tables, their migrations, and one module of queries for each kind of record."""
