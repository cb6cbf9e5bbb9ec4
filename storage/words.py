"""The full-text indexes: FTS5 on SQLite, and tsvector on PostgreSQL. Each entry is filed under one audience."""

import hashlib
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage import terms

PREFIX = "words_of_"


class Index:
    """Of the rows of one table, by their ids."""

    def __init__(self, of: str) -> None:
        table = PREFIX + of
        self._table = sa.table(table, sa.column("rowid"), sa.column("audience"))
        self._add = {
            "sqlite": sa.text(f"INSERT INTO {table} (rowid, audience, terms) VALUES (:key, :audience, :terms)"),
            "postgresql": sa.text(f"INSERT INTO {table} VALUES (:key, :audience, to_tsvector('english', :terms))"),
        }
        self._remove = sa.text(f"DELETE FROM {table} WHERE rowid = :key")
        self._match = sa.text(
            f"SELECT rowid FROM {table} WHERE {table} MATCH :query ORDER BY bm25({table}, 0, 1), rowid DESC LIMIT :most"
        )
        self._rank = sa.text(
            f"SELECT rowid FROM {table}, to_tsquery('english', :query) AS query"
            " WHERE audience IN :audiences AND terms @@ query ORDER BY ts_rank(terms, query, 1) DESC, rowid DESC"
            " LIMIT :most"
        ).bindparams(bindparam("audiences", expanding=True))

    def add(self, conn: Connection, key: int, audience: str, text: str) -> None:
        self.file(conn, key, _token(audience), text)

    def file(self, conn: Connection, key: int, token: str, text: str) -> None:
        """Under an audience as the index itself spells it."""
        if words := terms.of_text(text):
            conn.execute(self._add[conn.dialect.name], {"key": key, "audience": token, "terms": " ".join(words)})

    def remove(self, conn: Connection, key: int) -> None:
        conn.execute(self._remove, {"key": key})

    def refile(self, conn: Connection, key: int, text: str) -> None:
        """Replace the words of a row that is in the index."""
        if token := conn.scalar(sa.select(self._table.c.audience).where(self._table.c.rowid == key)):
            self.remove(conn, key)
            self.file(conn, key, token, text)

    def remove_all(self, conn: Connection, keys: sa.Select[int]) -> None:
        conn.execute(sa.delete(self._table).where(self._table.c.rowid.in_(keys)))

    def purge(self, conn: Connection, *, begin: bool = True, pages: int = 2**30) -> bool:
        """FTS5 keeps the terms of removed entries until it merges its segments. False if there is more to merge.

        A purge in several steps sets `begin` for the first alone.
        """
        if conn.dialect.name != "sqlite":
            return True
        name, changes = self._table.name, sa.select(sa.func.total_changes())
        before = conn.scalar(changes) or 0
        conn.exec_driver_sql(f"INSERT INTO {name} ({name}, rank) VALUES ('merge', ?)", (-pages if begin else pages,))
        return (conn.scalar(changes) or 0) - before < 2

    def search(self, conn: Connection, audiences: Sequence[str], query: str, most: int) -> list[int]:
        """Those with any of its words, the best first. Terms are letters and digits, so none can be an operator."""
        words, tokens = terms.of_query(query), [_token(each) for each in audiences]
        if not (words and tokens):
            return []
        if conn.dialect.name == "postgresql":
            return list(conn.scalars(self._rank, {"query": " | ".join(words), "audiences": tokens, "most": most}))
        match = f"audience: ({' OR '.join(tokens)}) AND terms: ({' OR '.join(words)})"
        return list(conn.scalars(self._match, {"query": match, "most": most}))


def _token(audience: str) -> str:
    return f"a{hashlib.sha256(audience.encode(errors='replace')).hexdigest()[:32]}0"


INDEXES = (Index("messages"), Index("memories"))
