"""Record what turns, posts and prompts are waiting for."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("turns", sa.Column("outage", sa.Text()))
    op.add_column("turns", sa.Column("told_of_outage", sa.Boolean(), nullable=False, server_default=sa.false()))
