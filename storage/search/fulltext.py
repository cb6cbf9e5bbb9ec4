"""The full-text indexes: FTS5 on SQLite, and tsvector on PostgreSQL.

Each entry belongs to one audience, and a search returns only the entries of the audiences that it names.
"""

import hashlib
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.search import tokenizer

TABLE_PREFIX = "words_of_"


class FullTextIndex:
    """The full-text index over one table. It maps words to the ids of that table's rows."""

    def __init__(self, indexed_table: str) -> None:
        table = TABLE_PREFIX + indexed_table
        self._table = sa.table(table, sa.column("rowid"), sa.column("audience"))
        self._add = {
            "sqlite": sa.text(f"INSERT INTO {table} (rowid, audience, terms) VALUES (:key, :audience, :terms)"),
            "postgresql": sa.text(f"INSERT INTO {table} VALUES (:key, :audience, to_tsvector('english', :terms))"),
        }
        self._remove = sa.text(f"DELETE FROM {table} WHERE rowid = :key")
        self._match = sa.text(
            f"SELECT rowid FROM {table} WHERE {table} MATCH :query"
            f" ORDER BY bm25({table}, 0, 1), rowid DESC LIMIT :limit"
        )
        self._rank = sa.text(
            f"SELECT rowid FROM {table}, to_tsquery('english', :query) AS query"
            " WHERE audience IN :audiences AND terms @@ query ORDER BY ts_rank(terms, query, 1) DESC, rowid DESC"
            " LIMIT :limit"
        ).bindparams(bindparam("audiences", expanding=True))

    def add(self, conn: Connection, key: int, audience: str, text: str) -> None:
        self.add_with_token(conn, key, _audience_token(audience), text)

    def add_with_token(self, conn: Connection, key: int, token: str, text: str) -> None:
        """Add an entry under an audience that is already in the hashed form that the index stores."""
        if words := tokenizer.index_terms(text):
            conn.execute(self._add[conn.dialect.name], {"key": key, "audience": token, "terms": " ".join(words)})

    def remove(self, conn: Connection, key: int) -> None:
        conn.execute(self._remove, {"key": key})

    def replace_text(self, conn: Connection, key: int, text: str) -> None:
        """Replace the words of a row, if that row is in the index."""
        if token := conn.scalar(sa.select(self._table.c.audience).where(self._table.c.rowid == key)):
            self.remove(conn, key)
            self.add_with_token(conn, key, token, text)

    def remove_all(self, conn: Connection, keys: sa.Select[int]) -> None:
        conn.execute(sa.delete(self._table).where(self._table.c.rowid.in_(keys)))

    def purge(self, conn: Connection, *, begin: bool = True, pages: int = 2**30) -> bool:
        """Merge FTS5's segments, which keep the terms of removed entries until then.

        Return False if there is more to merge.

        A purge in several steps sets `begin` only for the first step.
        """
        if conn.dialect.name != "sqlite":
            return True
        name = self._table.name
        changes = sa.select(sa.func.total_changes())
        before = conn.scalar(changes) or 0
        conn.exec_driver_sql(f"INSERT INTO {name} ({name}, rank) VALUES ('merge', ?)", (-pages if begin else pages,))
        return (conn.scalar(changes) or 0) - before < 2

    def search(self, conn: Connection, audiences: Sequence[str], query: str, limit: int) -> list[int]:
        """Return the ids of the rows that have any word of the query, best first.

        Terms consist of letters and digits, so no term can be a search operator.
        """
        words = tokenizer.query_terms(query)
        tokens = [_audience_token(audience) for audience in audiences]
        if not (words and tokens):
            return []
        if conn.dialect.name == "postgresql":
            return list(conn.scalars(self._rank, {"query": " | ".join(words), "audiences": tokens, "limit": limit}))
        match = f"audience: ({' OR '.join(tokens)}) AND terms: ({' OR '.join(words)})"
        return list(conn.scalars(self._match, {"query": match, "limit": limit}))


def _audience_token(audience: str) -> str:
    return f"a{hashlib.sha256(audience.encode(errors='replace')).hexdigest()[:32]}0"


INDEXES = (FullTextIndex("messages"), FullTextIndex("memories"))
