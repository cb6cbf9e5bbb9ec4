"""Record what turns, posts and prompts are waiting for."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("turns", sa.Column("outage", sa.Text()))
    op.add_column("turns", sa.Column("told_of_outage", sa.Boolean(), nullable=False, server_default=sa.false()))
    for table in ("sessions", "posts"):
        op.add_column(table, sa.Column("automation", sa.Text(), nullable=False, server_default=""))
    op.add_column("posts", sa.Column("leader", sa.Text()))
    grouped = sa.text("leader IS NOT NULL")
    op.create_index("posts_of_leader", "posts", ["leader"], sqlite_where=grouped, postgresql_where=grouped)
    op.add_column("prompts", sa.Column("timeout", sa.Double(), nullable=False, server_default="0"))
    op.add_column("runs", sa.Column("input_checked", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("deliveries", sa.Column("file", sa.Text()))
