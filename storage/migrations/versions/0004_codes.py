"""Store as codes what earlier releases read out of their own sentences.

This file is the only place that knows those sentences, so the bot is free to reword them.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

PAGE_SIZE = 500

DELETED = "[This message was deleted.]"
EDIT_NOTE = "(I edited an earlier message. It now reads:) "
EDITED = " [edited]"
VOICE_NOTE = "(A voice note, transcribed:) "
RETRY_REQUEST = "(Please answer this again.)"
PULL_REQUEST = "Make a pull request: read the change with "
RESTORED = "I was restored from a backup. This call may have run after that backup was taken."
NO_MATCH = "No good match."
TRUNCATED = "; read_attachment gives them under the name "
RUNNER_FINISHED = "It has finished."
NAMES_BY_TOOL = {
    "web_search": r"(?m)^URL: (\S+)$",
    "search_tools": r"(?m)^- ([\w-]+):",
    "spawn": r"\ASubagent (\S+) has started\.",
    "fork": r"\ASubagent (\S+) has started\.",
    "schedule": r"\A(?:Scheduled as|Changed) (\S+): ",
    "invoke_agent": r"\Aconversation: (.+)",
}


def upgrade() -> None:
    op.add_column("calls", sa.Column("facts", sa.Text(), nullable=False, server_default="{}"))
    op.add_column("messages", sa.Column("annotation", sa.Text()))
    op.add_column("inputs", sa.Column("annotation", sa.Text()))
    op.add_column("runs", sa.Column("input_deleted", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("prompts", sa.Column("warns_of_restore", sa.Boolean(), nullable=False, server_default=sa.false()))

    for call in _rows("calls", "tool, state, result"):
        if facts := _facts_of(call.tool, call.state, call.result):
            _set("calls", call.id, "facts", json.dumps(facts))
    for table in ("messages", "inputs"):
        for message in _rows(table, "text", where="author IS NOT NULL"):
            if annotation := _annotation_of(message.text):
                _set(table, message.id, "annotation", json.dumps(annotation))
    op.execute(sa.text("UPDATE runs SET input_deleted = true WHERE input = :deleted").bindparams(deleted=DELETED))
    warned = "SELECT prompt_id FROM posts WHERE prompt_id IS NOT NULL AND text LIKE :warning"
    mark_warned = sa.text(f"UPDATE prompts SET warns_of_restore = true WHERE id IN ({warned})")
    op.execute(mark_warned.bindparams(warning=f"%{RESTORED}%"))


def _facts_of(tool: str, state: str, result: str) -> dict[str, object]:
    facts = {
        "names": re.findall(NAMES_BY_TOOL[tool], result) if tool in NAMES_BY_TOOL else [],
        "cause": _runner_cause(state, result) if tool == "runner" else "",
        "found_nothing": result.startswith(NO_MATCH),
        "truncated": TRUNCATED in result,
    }
    return {name: value for name, value in facts.items() if value}


def _runner_cause(state: str, result: str) -> str:
    if state == "unknown":
        return result.partition("because ")[2].partition(". It may or may not")[0]
    return "" if result == RUNNER_FINISHED else result.removeprefix("Error: ")


def _annotation_of(text: str) -> dict[str, str] | None:
    if text == DELETED:
        return {"kind": "deleted"}
    if text == RETRY_REQUEST:
        return {"kind": "retry_request"}
    if text.startswith(EDIT_NOTE):
        return {"kind": "edit_note", "prefix": EDIT_NOTE}
    if text.endswith(EDITED):
        return {"kind": "edited", "suffix": EDITED}
    if text.startswith(VOICE_NOTE):
        return {"kind": "voice_note"}
    if text.startswith(PULL_REQUEST):
        return {"kind": "for_own_model"}
    return None


def _rows(table: str, columns: str, where: str = "true") -> Iterator[sa.Row[*tuple[Any, ...]]]:
    """Yield a table's rows page by page, so that a large table is never in memory at once."""
    query = sa.text(f"SELECT id, {columns} FROM {table} WHERE id > :last_id AND {where} ORDER BY id LIMIT {PAGE_SIZE}")
    last_id = 0
    while page := op.get_bind().execute(query, {"last_id": last_id}).all():
        yield from page
        last_id = page[-1].id


def _set(table: str, row_id: int, column: str, value: str) -> None:
    update = sa.text(f"UPDATE {table} SET {column} = :value WHERE id = :row_id")
    op.get_bind().execute(update, {"value": value, "row_id": row_id})
