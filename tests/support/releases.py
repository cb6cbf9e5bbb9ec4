"""The data that earlier releases stored, which is kept in `tests/keeping/releases`."""

from pathlib import Path
from zipfile import ZipFile

import psycopg

RELEASES = Path(__file__).parents[1] / "keeping" / "releases"
RULES = [{"tools": ["pay"], "action": "ask", "timeout": "36500d"}, {"action": "allow"}]
"""The rules under which that data was made."""


def put_in_place(file, config, database_url):
    """Unpack a release's database into the data folder, or load it into PostgreSQL."""
    with ZipFile(file) as kept:
        kept.extractall(config.data_dir)
    if database_url:
        with psycopg.connect(database_url) as conn:
            conn.execute((dump := config.data_dir / "dump.sql").read_text())
        dump.unlink()
