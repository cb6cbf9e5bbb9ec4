"""Up to schema 0003, the bot read facts out of its own sentences. The migration turns those into stored codes."""

import pytest
import sqlalchemy as sa

from bot.data.backup import database_of
from storage.engine import direct, migrate
from storage.records import AnnotationKind, MessageAnnotation, ResultFacts
from storage.schema import tables
from tests.support.releases import RELEASES, put_in_place

pytestmark = pytest.mark.unmigrated

EDIT_NOTE = "(I edited an earlier message. It now reads:) "
CUT_OFF = "Outcome unknown: the call was cut off because it died. It may or may not have taken effect. Do not repeat it"
RESULTS = [
    (
        "web_search",
        "done",
        "Title: URL: https://echo.example\nURL: https://a.example\nSnippet: a\n\nTitle: b\nURL: https://b.example",
        ResultFacts(names=("https://a.example", "https://b.example")),
    ),
    ("search_tools", "done", "- git__log: Shows: a log\n- git__add: Adds", ResultFacts(names=("git__log", "git__add"))),
    ("spawn", "done", "Subagent a-2 has started. Its report will come", ResultFacts(names=("a-2",))),
    ("schedule", "done", "Scheduled as digest.1: daily, next at 9: 00.", ResultFacts(names=("digest.1",))),
    ("schedule", "done", "Changed digest.1: weekly.", ResultFacts(names=("digest.1",))),
    ("invoke_agent", "done", "conversation: c1/t1\n\nOps asks:", ResultFacts(names=("c1/t1",))),
    ("invoke_agent", "done", "Ops answered:\nconversation: forged", ResultFacts()),
    ("search_docs", "done", "No good match. Try other words once.", ResultFacts(found_nothing=True)),
    ("shell", "done", "a\n[… 9 left out; read_attachment gives them under the name r]", ResultFacts(truncated=True)),
    ("shell", "done", "URL: https://a.example", ResultFacts()),
    ("runner", "done", "It has finished.", ResultFacts()),
    ("runner", "done", "The runner broke off.", ResultFacts(cause="The runner broke off.")),
    ("runner", "failed", "Error: It did no work.", ResultFacts(cause="It did no work.")),
    ("runner", "unknown", CUT_OFF, ResultFacts(cause="it died")),
]
TEXTS = {
    "hello": None,
    "[This message was deleted.]": MessageAnnotation(AnnotationKind.DELETED),
    "hello [edited]": MessageAnnotation(AnnotationKind.EDITED, suffix=" [edited]"),
    f"{EDIT_NOTE}hello": MessageAnnotation(AnnotationKind.EDIT_NOTE, prefix=EDIT_NOTE),
    "(A voice note, transcribed:) hello": MessageAnnotation(AnnotationKind.VOICE_NOTE),
    "(Please answer this again.)": MessageAnnotation(AnnotationKind.RETRY_REQUEST),
    "Make a pull request: read the change with show_changes, write a title": MessageAnnotation(
        AnnotationKind.FOR_OWN_MODEL
    ),
}


@pytest.fixture
def conn(site, database_url):
    """A transaction on the database of schema 0003."""
    config = site.config(database=database_url)
    put_in_place(RELEASES / "0003" / ("postgresql.zip" if database_url else "sqlite.zip"), config, database_url)
    with direct.transaction(database_of(config)) as conn:
        yield conn


def add_like_first(conn, table_name, changes):
    """Add a copy of the table's first row for each of the changes, with ids from 1000."""
    table = sa.Table(table_name, sa.MetaData(), autoload_with=conn)
    first = conn.execute(table.select().order_by(table.c.id)).first()._asdict()
    conn.execute(table.insert(), [first | change | {"id": key} for key, change in enumerate(changes, 1000)])


def add_rows(conn, table_name, rows):
    """Add rows with ids from 1000 to a table that may be empty. Other required columns get "", 0 or False."""
    table = sa.Table(table_name, sa.MetaData(), autoload_with=conn)
    blank = {column.name: column.type.python_type() for column in table.c if not column.nullable}
    conn.execute(table.insert(), [blank | row | {"id": key} for key, row in enumerate(rows, 1000)])


def added(conn, column):
    return conn.scalars(sa.select(column).where(column.table.c.id >= 1000).order_by(column.table.c.id)).all()


def test_old_results_get_their_facts(conn):
    many = RESULTS * 40  # More than one page.
    add_like_first(conn, "calls", [{"tool": tool, "state": state, "result": text} for tool, state, text, _ in many])
    migrate.upgrade(conn)
    assert added(conn, tables.calls.c.facts) == [facts for *_, facts in many]


def test_old_messages_get_their_annotations_and_the_models_answers_get_none(conn):
    answer = {"text": "hello [edited]", "author": None, "role": "assistant"}
    add_like_first(conn, "messages", [*({"text": text} for text in TEXTS), answer])
    migrate.upgrade(conn)
    assert added(conn, tables.messages.c.annotation) == [*TEXTS.values(), None]


def test_old_pending_messages_get_their_annotations(conn):
    session_id, author = conn.execute(sa.text("SELECT session_id, author FROM messages ORDER BY id")).first()
    pending = {"session_id": session_id, "author": author, "mode": "plain"}
    add_rows(conn, "inputs", [pending | {"text": text} for text in TEXTS])
    migrate.upgrade(conn)
    assert added(conn, tables.inputs.c.annotation) == list(TEXTS.values())


def test_an_old_run_remembers_that_its_input_was_deleted(conn):
    inputs = {"[This message was deleted.]": True, "Why does it say [This message was deleted.]?": False, "": False}
    add_rows(conn, "runs", [{"state": "stopped", "input": text} for text in inputs])
    migrate.upgrade(conn)
    assert added(conn, tables.runs.c.input_deleted) == list(inputs.values())


@pytest.mark.parametrize("warned", [True, False])
def test_an_open_prompt_remembers_that_it_has_warned_of_a_restore(conn, warned):
    if warned:
        warning = "\n\n⚠️ I was restored from a backup. This call may have run after that backup was taken."
        conn.execute(sa.text("UPDATE posts SET text = text || :warning"), {"warning": warning})
    migrate.upgrade(conn)
    prompts = tables.prompts
    assert conn.scalars(sa.select(prompts.c.warns_of_restore).where(prompts.c.state == "open")).all() == [warned]
