"""The query that `create_project` needs besides those in `storage.queries.projects`."""

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.schema.tables import memories


def has_memories(conn: Connection, audience: str) -> bool:
    """Whether any memory is stored for the audience."""
    return conn.scalar(sa.select(memories.c.id).where(memories.c.audience == audience).limit(1)) is not None
