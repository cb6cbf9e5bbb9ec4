"""Queries on the projects that were created from chat. Projects from the config are not stored."""

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.schema.tables import projects

_ADD = sa.text("INSERT INTO projects (name, users) VALUES (:name, :users) ON CONFLICT DO NOTHING").bindparams(
    bindparam("users", type_=projects.c.users.type)
)


def add(conn: Connection, name: str, users: tuple[str, ...]) -> bool:
    """Store a project. Return False if the name is taken."""
    return conn.execute(_ADD, {"name": name, "users": users}).rowcount == 1


def users_of(conn: Connection, name: str) -> tuple[str, ...] | None:
    """Return who may work in a project, or None if there is no such project."""
    users: tuple[str, ...] | None = conn.scalar(sa.select(projects.c.users).where(projects.c.name == name))
    return users


def names(conn: Connection) -> list[str]:
    return list(conn.scalars(sa.select(projects.c.name).order_by(projects.c.name)))
