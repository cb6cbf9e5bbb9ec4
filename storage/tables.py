"""The database schema. A change here needs a migration, and a test compares the two.

A table that refers to sessions, turns or calls must also be added to `session_removal.remove_family`. The full-text
indexes differ between the two databases, so they appear only in the migrations and in `storage.search.fulltext`.
"""

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Integer, LargeBinary, Table

from storage.columns import Packed, Serial, Text, one_of
from storage.records import (
    CallState,
    Choices,
    ChoreKind,
    ClaimState,
    File,
    Kind,
    Mode,
    Outage,
    Person,
    PostKind,
    Progress,
    PromptKind,
    PromptState,
    Replay,
    Restriction,
    Role,
    RunState,
    StepOutput,
    Terms,
    TurnState,
)

metadata = sa.MetaData()

_PEOPLE = Packed(tuple[Person, ...])
_FILES = Packed(tuple[File, ...])
_TEXTS = Packed(tuple[str, ...])
_ORIGIN = Packed(tuple[Restriction, ...])


def _partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


# Events from the platforms. Once an event is handled, only its key stays, to recognise a second delivery.
inbox = Table(
    "inbox",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("account", Text, nullable=False),
    Column("place", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("revision", Text, nullable=False),
    Column("payload", Text),
    Column("received_at", Double, nullable=False),
    Index("inbox_key", "account", "place", "message", "kind", "revision", unique=True),
    _partial_index("inbox_unhandled", "account", "id", where="payload IS NOT NULL"),
)

# How far each account has synced with its platform.
cursors = Table(
    "cursors",
    metadata,
    Column("account", Text, primary_key=True),
    Column("position", Text, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("place", Text, nullable=False),
    Column("root", Text, nullable=False),
    Column("leaf_id", BigInteger),
    Column("epoch", Integer, nullable=False),
    Column("agent", Text, nullable=False),
    Column("places", _TEXTS, nullable=False),
    Column("planning", Boolean, nullable=False),
    Column("aside_of", ForeignKey("sessions.id")),
    Column("shown_in", ForeignKey("sessions.id")),
    Column("private_to", Text),
    Column("handle", Text),
    Column("heading", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("project", Text, nullable=False),
    Column("wakes", Integer, nullable=False),
    Column("choices", Packed(Choices), nullable=False),
    Column("title", Text, nullable=False),
    Column("bytes_per_token", Double),
    Column("trimmed_to", BigInteger, nullable=False),
    Column("skipped_to", BigInteger, nullable=False),
    Column("direct_with", Text, nullable=False),
    Column("personal", Boolean, nullable=False),
    Column("kind", one_of(Kind), nullable=False),
    Column("worktree", Text, nullable=False),
    Column("deletions", Integer, nullable=False),
    Column("automation", Text, nullable=False, server_default=""),
    Column("descends_from", ForeignKey("sessions.id")),
    Column("wake_at", Double),
    Column("job", BigInteger),
    Column("created_at", Double, nullable=False),
    Index("sessions_by_age", "created_at", "id"),
    # If the account came first, SQLite would use this index for any query that names an account, and would read all of
    # that account's sessions.
    Index("sessions_of_thread", "root", "place", "account"),
    _partial_index("sessions_of_family", "descends_from", where="descends_from IS NOT NULL"),
    _partial_index("sessions_aside", "aside_of", where="aside_of IS NOT NULL"),
    _partial_index("sessions_shown_in", "shown_in", where="shown_in IS NOT NULL"),
    _partial_index("sessions_waking", "wake_at", where="wake_at IS NOT NULL"),
)

bindings = Table(
    "bindings",
    metadata,
    Column("account", Text, primary_key=True),
    Column("place", Text, primary_key=True),
    Column("root", Text, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("sole", Text),
    Column("muted", Boolean, nullable=False),
    Index("bindings_of_session", "session_id"),
)

inputs = Table(
    "inputs",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("author", Packed(Person), nullable=False),
    Column("text", Text, nullable=False),
    Column("mode", one_of(Mode), nullable=False),
    Column("created_at", Double, nullable=False),
    Column("source", Text, nullable=False),
    Column("files", _FILES, nullable=False),
    Column("mentions", _PEOPLE, nullable=False),
    Column("plans", Boolean, nullable=False),
    Column("behalf", _PEOPLE, nullable=False),
    Column("quiet", Boolean, nullable=False),
    Column("agent", Text, nullable=False),
    Column("uninvited", Boolean, nullable=False),
    Column("preface", Text, nullable=False),
    Column("origin", _ORIGIN, nullable=False),
    Index("inputs_of_session", "session_id"),
)

turns = Table(
    "turns",
    metadata,
    Column("id", Text, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("authors", _PEOPLE, nullable=False),
    Column("reply", Text, nullable=False),
    Column("reply_text", Text, nullable=False),
    Column("state", one_of(TurnState), nullable=False),
    Column("rounds", Integer, nullable=False),
    Column("recoveries", Integer, nullable=False),
    Column("stopped_by", Packed(Person)),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double),
    Column("quiet", Boolean, nullable=False),
    Column("agent", Text, nullable=False),
    Column("lingers", Boolean, nullable=False),
    Column("result", Text, nullable=False),
    Column("cut", Text, nullable=False),
    Column("uninvited", Boolean, nullable=False),
    Column("caveats", Packed(tuple[tuple[str, str], ...]), nullable=False),
    Column("requester", Text, nullable=False),
    Column("outage", Packed(Outage)),
    Column("told_of_outage", Boolean, nullable=False),
    Index("turns_of_person", "requester", "started_at"),
    Index("turns_of_session", "session_id", "started_at"),
    _partial_index("turns_one_active", "session_id", where="ended_at IS NULL", unique=True),
    Index("turns_by_age", "started_at"),
)

messages = Table(
    "messages",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("parent_id", ForeignKey("messages.id")),
    Column("turn_id", ForeignKey("turns.id"), nullable=False),
    Column("role", one_of(Role), nullable=False),
    Column("author", Packed(Person)),
    Column("text", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("source", Text, nullable=False),
    Column("files", _FILES, nullable=False),
    Column("mentions", _PEOPLE, nullable=False),
    Column("plans", Boolean, nullable=False),
    Column("behalf", _PEOPLE, nullable=False),
    Column("replay", Packed(Replay)),
    Column("summary", Text, nullable=False),
    Column("origin", _ORIGIN, nullable=False),
    Column("posted", Boolean, nullable=False),
    Column("summary_origin", _ORIGIN, nullable=False),
    _partial_index("messages_with_files", "id", where="files <> '[]'"),
    Index("messages_of_session", "session_id", "id"),
    Index("messages_of_turn", "turn_id"),
    Index("messages_by_parent", "parent_id"),
    Index("messages_by_source", "source"),
)

calls = Table(
    "calls",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("turn_id", ForeignKey("turns.id"), nullable=False),
    Column("message_id", ForeignKey("messages.id"), nullable=False),
    Column("wire_id", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("arguments", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("read_only", Boolean, nullable=False),
    Column("reply", Text, nullable=False),
    Column("state", one_of(CallState), nullable=False),
    Column("result", Text, nullable=False),
    Column("rule", Text, nullable=False),
    Column("settled_at", Double),
    Column("whole_result", Text),
    Column("origin", _ORIGIN, nullable=False),
    Index("calls_of_turn", "turn_id"),
    Index("calls_of_message", "message_id"),
    Index("calls_alike", "fingerprint", "settled_at"),
)

# Writes that took effect on a branch that the session has left, so that repeating them needs approval.
undone = Table(
    "undone",
    metadata,
    Column("session_id", ForeignKey("sessions.id"), primary_key=True),
    Column("fingerprint", Text, primary_key=True),
)

prompts = Table(
    "prompts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("call_id", ForeignKey("calls.id"), nullable=False),
    Column("tool", Text, nullable=False),
    Column("authors", _PEOPLE, nullable=False),
    Column("terms", Packed(tuple[Terms, ...]), nullable=False),
    Column("grantable", Boolean, nullable=False),
    Column("posts", _TEXTS, nullable=False),
    Column("deadline", Double, nullable=False),
    Column("remind_at", Double),
    Column("kind", one_of(PromptKind), nullable=False),
    Column("options", _TEXTS, nullable=False),
    Column("answer", Text, nullable=False),
    Column("votes", _PEOPLE, nullable=False),
    Column("state", one_of(PromptState), nullable=False),
    Column("outcome", Text, nullable=False),
    Column("live", Boolean, nullable=False),
    Column("basis", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("covers", Text, nullable=False),
    Column("timeout", Double, nullable=False, server_default="0"),
    Index("prompts_of_call", "call_id"),
    Index("prompts_of_session", "session_id", "state"),
    _partial_index("prompts_one_open", "call_id", where="state = 'open'", unique=True),
)

# Approvals "for this session".
grants = Table(
    "grants",
    metadata,
    Column("session_id", ForeignKey("sessions.id"), primary_key=True),
    Column("tool", Text, primary_key=True),
    Column("person", Text, primary_key=True),
    Column("rule", Text, primary_key=True),
    Column("scope", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
)

# The chat messages and files that tool results contain, so that a deletion can reach them.
copies = Table(
    "copies",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("call_id", ForeignKey("calls.id")),
    Column("account", Text, nullable=False),
    Column("place", Text, nullable=False),
    Column("root", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("author", Text, nullable=False),
    Column("mark", Text, nullable=False),
    Column("blob", Text, nullable=False),
    Column("at", Double, nullable=False),
    Index("copies_of_message", "account", "place", "message"),
    Index("copies_of_session", "session_id"),
    Index("copies_of_call", "call_id"),
)

# The work on files that deletions have left to do.
purges = Table(
    "purges",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("work", Text, nullable=False),
)

# The outbox. A post is due while `shown` is less than `revision`.
posts = Table(
    "posts",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("marker", Text, nullable=False, unique=True),
    Column("account", Text, nullable=False),
    Column("place", Text, nullable=False),
    Column("root", Text, nullable=False),
    Column("session_id", ForeignKey("sessions.id")),
    Column("kind", one_of(PostKind), nullable=False),
    Column("text", Text, nullable=False),
    Column("footer", Text, nullable=False),
    Column("prompt_id", Text),
    Column("grantable", Boolean, nullable=False),
    Column("options", _TEXTS),
    Column("progress", Packed(tuple[Progress, ...]), nullable=False),
    Column("notify", _TEXTS, nullable=False),
    Column("names", _PEOPLE, nullable=False),
    Column("file", Packed(File)),
    Column("draft", Boolean, nullable=False),
    Column("private_to", Text),
    Column("handle", Text),
    Column("opens_thread", Boolean, nullable=False),
    Column("unless_in", Text, nullable=False),
    Column("requester", Text, nullable=False),
    Column("turn_id", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("shown", Integer, nullable=False),
    Column("refusal", Text),
    Column("created_at", Double, nullable=False),
    Column("automation", Text, nullable=False, server_default=""),
    Column("leader", Text),
    _partial_index("posts_of_leader", "leader", where="leader IS NOT NULL"),
    Index("posts_of_session", "session_id", "id"),
    Index("posts_of_place", "account", "place", "created_at"),
    _partial_index("posts_asking", "account", "place", "root", where="prompt_id IS NOT NULL"),
    _partial_index("posts_due", "account", "id", where="shown < revision"),
    _partial_index("posts_refused", "account", where="refusal IS NOT NULL"),
)

parts = Table(
    "parts",
    metadata,
    Column("post", ForeignKey("posts.marker"), primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("marker", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("ref", Text),
    _partial_index("parts_by_ref", "ref", where="ref IS NOT NULL"),
)

feedback = Table(
    "feedback",
    metadata,
    Column("account", Text, primary_key=True),
    Column("place", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("turn_id", ForeignKey("turns.id"), nullable=False),
    Column("person", Packed(Person), nullable=False),
    Column("person_key", Text, nullable=False),
    Column("value", Integer, nullable=False),
    Column("at", Double, nullable=False),
    Index("feedback_of_turn", "turn_id"),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False),
    Column("what", Text, nullable=False),
    Column("person", Packed(Person)),
    Column("account", Text, nullable=False),
    Column("place", Text, nullable=False),
    Column("session_id", ForeignKey("sessions.id")),
    Column("call_id", ForeignKey("calls.id")),
    Column("prompt_id", Text),
    Column("rule", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Index("audit_of_call", "call_id"),
    Index("audit_of_session", "session_id"),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("origin", Text, nullable=False),
    Column("account", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("state", one_of(RunState), nullable=False),
    Column("due_at", Double),
    Column("replay_of", BigInteger),
    Column("source", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("authors", _PEOPLE, nullable=False),
    Column("session_id", ForeignKey("sessions.id")),
    Column("worker_id", ForeignKey("sessions.id")),
    Column("asked", Integer, nullable=False),
    Column("agent", Text, nullable=False),
    Column("may_be_silent", Boolean, nullable=False),
    Column("retries", Integer, nullable=False),
    Column("backoff", Double, nullable=False),
    Column("workflows", _TEXTS, nullable=False),
    Column("input", Text, nullable=False),
    Column("files", _FILES, nullable=False),
    Column("outputs", Packed(tuple[StepOutput, ...]), nullable=False),
    Column("step", Text, nullable=False),
    Column("step_failures", Integer, nullable=False),
    Column("repairing", Boolean, nullable=False),
    Column("checklist", Text, nullable=False),
    Column("result", Text, nullable=False),
    Column("ended_at", Double),
    Column("callback_at", Double),
    Column("callback_tries", Integer, nullable=False),
    Column("callback_outcome", Text, nullable=False),
    Column("input_checked", Boolean, nullable=False, server_default=sa.false()),
    Index("runs_of_origin", "origin", "created_at"),
    Index("runs_of_key", "origin", "key", "id"),
    Index("runs_of_session", "session_id"),
    Index("runs_of_worker", "worker_id"),
    Index("runs_by_source", "source"),
    _partial_index("runs_replaying", "replay_of", where="replay_of IS NOT NULL"),
    _partial_index("runs_unfinished", "origin", "id", where="ended_at IS NULL"),
    _partial_index("runs_due", "due_at", where="due_at IS NOT NULL"),
    _partial_index("runs_calling_back", "callback_at", where="callback_at IS NOT NULL"),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True, autoincrement=False),
    Column("route", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("headers", Packed(tuple[tuple[str, str], ...]), nullable=False),
    Column("body", LargeBinary),
    Column("received_at", Double, nullable=False),
    Column("file", Packed(File)),
    Index("deliveries_alike", "route", "key", "received_at"),
    _partial_index("deliveries_kept", "route", "received_at", where="body IS NOT NULL"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("name", Text, primary_key=True),
    Column("settings", Text, nullable=False),
    Column("next_at", Double),
    Column("paused", Boolean, nullable=False),
    Column("authors", _PEOPLE, nullable=False),
    Column("account", Text, nullable=False),
    Column("session_id", Text, nullable=False),
    Index("jobs_by_time", "next_at"),
)

usage = Table(
    "usage",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False),
    Column("person", Text, nullable=False),
    Column("place", Text, nullable=False),
    Column("session_id", Text, nullable=False),
    Column("turn_id", Text, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("upstream", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("cached_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("usd", Double),
    Column("estimated", Boolean, nullable=False),
    Index("usage_of_turn", "turn_id"),
    Index("usage_by_age", "at"),
)

# Daily totals of `usage`, from which budgets are read.
spending = Table(
    "spending",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("day", Text, primary_key=True),
    Column("lane", Integer, primary_key=True, autoincrement=False),
    Column("calls", BigInteger, nullable=False),
    Column("tokens", BigInteger, nullable=False),
    Column("cached_tokens", BigInteger, nullable=False),
    Column("usd", Double, nullable=False),
    Column("unpriced", BigInteger, nullable=False),
)

chores = Table(
    "chores",
    metadata,
    Column("session_id", ForeignKey("sessions.id"), primary_key=True),
    Column("kind", one_of(ChoreKind), primary_key=True),
    Column("person", Packed(Person), nullable=False),
    Column("turn_id", Text, nullable=False),
)

pauses = Table(
    "pauses",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("person", Packed(Person), nullable=False),
)

# Named counters, each with a time.
tallies = Table(
    "tallies",
    metadata,
    Column("name", Text, primary_key=True),
    Column("count", Integer, nullable=False),
    Column("at", Double, nullable=False),
)

warnings = Table(
    "warnings",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("text", Text, nullable=False),
    Column("count", Integer, nullable=False),
    Column("first_at", Double, nullable=False),
    Column("last_at", Double, nullable=False),
    Column("told_at", Double),
)

logins = Table(
    "logins",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("person", Packed(Person), nullable=False),
    Column("person_id", Text, nullable=False),
    Column("label", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
)

projects = Table(
    "projects",
    metadata,
    Column("name", Text, primary_key=True),
    Column("users", _TEXTS, nullable=False),
)

memories = Table(
    "memories",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("audience", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("author", Packed(Person), nullable=False),
    Column("created_at", Double, nullable=False),
    Index("memories_of_audience", "audience", "id"),
    # People refer to a memory by its number, so the number of a deleted memory is never reused.
    sqlite_autoincrement=True,
)

credentials = Table(
    "credentials",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
    Column("expires_at", Double),
)

# The next three tables coordinate the replicas of a cluster. Their rows need not outlive the replicas.

leases = Table(
    "leases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("problem", Text),
)

claims = Table(
    "claims",
    metadata,
    Column("id", Text, primary_key=True),
    Column("upstream", Text, nullable=False),
    Column("replica", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("background", Boolean, nullable=False),
    Column("yields", Boolean, nullable=False),
    Column("asked_at", Double, nullable=False),
    Column("state", one_of(ClaimState), nullable=False),
)

referrals = Table(
    "referrals",
    metadata,
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("method", Text, nullable=False),
    Column("arguments", Text, nullable=False),
    Column("asked_at", Double, nullable=False),
    Column("answer", Text),
)

# Links a session to the conversation that an external coding agent keeps for it.
runner_sessions = Table(
    "runner_sessions",
    metadata,
    Column("session_id", ForeignKey("sessions.id"), primary_key=True),
    Column("runner", Text, nullable=False),
    Column("their_id", Text, nullable=False),
    Column("folder", Text, nullable=False),
    Column("heard_to", BigInteger, nullable=False),
    Column("offers", Text, nullable=False),
)
