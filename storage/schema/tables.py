"""The database schema. A change here needs a migration, and a test compares the two.

A table that refers to sessions, turns or calls must also be added to `session_removal.remove_family`. The full-text
indexes differ between the two databases, so they appear only in the migrations and in `storage.search.fulltext`.
"""

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Integer, LargeBinary, Table

from storage.records import (
    ApprovalRequirement,
    CallProgress,
    CallState,
    ChoreKind,
    ClaimState,
    InputMode,
    MessageAnnotation,
    MessageRole,
    ModelOutage,
    Person,
    PostKind,
    PromptKind,
    PromptState,
    ProviderState,
    ResultFacts,
    RunState,
    SessionKind,
    SessionOverrides,
    StepOutput,
    StoredFile,
    TurnState,
    VisibilityRestriction,
)
from storage.schema.columns import JsonColumn, SafeText, Serial, enum_column

metadata = sa.MetaData()

_PEOPLE = JsonColumn(tuple[Person, ...])
_FILES = JsonColumn(tuple[StoredFile, ...])
_TEXTS = JsonColumn(tuple[str, ...])
_ORIGIN = JsonColumn(tuple[VisibilityRestriction, ...])


def _partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


# Events from the platforms. Once an event is handled, only its key stays, to recognise a second delivery.
inbox = Table(
    "inbox",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("account", SafeText, nullable=False),
    Column("place", SafeText, nullable=False),
    Column("message", SafeText, nullable=False),
    Column("kind", SafeText, nullable=False),
    Column("revision", SafeText, nullable=False),
    Column("payload", SafeText),
    Column("received_at", Double, nullable=False),
    Index("inbox_key", "account", "place", "message", "kind", "revision", unique=True),
    _partial_index("inbox_unhandled", "account", "id", where="payload IS NOT NULL"),
)

# How far each account has synced with its platform.
cursors = Table(
    "cursors",
    metadata,
    Column("account", SafeText, primary_key=True),
    Column("position", SafeText, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", SafeText, primary_key=True),
    Column("account", SafeText, nullable=False),
    Column("place", SafeText, nullable=False),
    Column("root", SafeText, nullable=False),
    Column("leaf_id", BigInteger),
    Column("epoch", Integer, nullable=False),
    Column("agent", SafeText, nullable=False),
    Column("places", _TEXTS, nullable=False),
    Column("planning", Boolean, nullable=False),
    Column("aside_of", ForeignKey("sessions.id")),
    Column("shown_in", ForeignKey("sessions.id")),
    Column("private_to", SafeText),
    Column("handle", SafeText),
    Column("heading", SafeText, nullable=False),
    Column("name", SafeText, nullable=False),
    Column("project", SafeText, nullable=False),
    Column("wakes", Integer, nullable=False),
    Column("choices", JsonColumn(SessionOverrides), nullable=False),
    Column("title", SafeText, nullable=False),
    Column("bytes_per_token", Double),
    Column("trimmed_to", BigInteger, nullable=False),
    Column("skipped_to", BigInteger, nullable=False),
    Column("direct_with", SafeText, nullable=False),
    Column("personal", Boolean, nullable=False),
    Column("kind", enum_column(SessionKind), nullable=False),
    Column("worktree", SafeText, nullable=False),
    Column("deletions", Integer, nullable=False),
    Column("automation", SafeText, nullable=False, server_default=""),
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
    Column("account", SafeText, primary_key=True),
    Column("place", SafeText, primary_key=True),
    Column("root", SafeText, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("sole", SafeText),
    Column("muted", Boolean, nullable=False),
    Index("bindings_of_session", "session_id"),
)

inputs = Table(
    "inputs",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("author", JsonColumn(Person), nullable=False),
    Column("text", SafeText, nullable=False),
    Column("mode", enum_column(InputMode), nullable=False),
    Column("created_at", Double, nullable=False),
    Column("source", SafeText, nullable=False),
    Column("files", _FILES, nullable=False),
    Column("mentions", _PEOPLE, nullable=False),
    Column("plans", Boolean, nullable=False),
    Column("behalf", _PEOPLE, nullable=False),
    Column("quiet", Boolean, nullable=False),
    Column("agent", SafeText, nullable=False),
    Column("uninvited", Boolean, nullable=False),
    Column("preface", SafeText, nullable=False),
    Column("origin", _ORIGIN, nullable=False),
    Column("annotation", JsonColumn(MessageAnnotation)),
    Index("inputs_of_session", "session_id"),
)

turns = Table(
    "turns",
    metadata,
    Column("id", SafeText, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("authors", _PEOPLE, nullable=False),
    Column("reply", SafeText, nullable=False),
    Column("reply_text", SafeText, nullable=False),
    Column("state", enum_column(TurnState), nullable=False),
    Column("rounds", Integer, nullable=False),
    Column("recoveries", Integer, nullable=False),
    Column("stopped_by", JsonColumn(Person)),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double),
    Column("quiet", Boolean, nullable=False),
    Column("agent", SafeText, nullable=False),
    Column("lingers", Boolean, nullable=False),
    Column("result", SafeText, nullable=False),
    Column("cut", SafeText, nullable=False),
    Column("uninvited", Boolean, nullable=False),
    Column("caveats", JsonColumn(tuple[tuple[str, str], ...]), nullable=False),
    Column("requester", SafeText, nullable=False),
    Column("outage", JsonColumn(ModelOutage)),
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
    Column("role", enum_column(MessageRole), nullable=False),
    Column("author", JsonColumn(Person)),
    Column("text", SafeText, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("source", SafeText, nullable=False),
    Column("files", _FILES, nullable=False),
    Column("mentions", _PEOPLE, nullable=False),
    Column("plans", Boolean, nullable=False),
    Column("behalf", _PEOPLE, nullable=False),
    Column("replay", JsonColumn(ProviderState)),
    Column("summary", SafeText, nullable=False),
    Column("origin", _ORIGIN, nullable=False),
    Column("posted", Boolean, nullable=False),
    Column("summary_origin", _ORIGIN, nullable=False),
    Column("annotation", JsonColumn(MessageAnnotation)),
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
    Column("wire_id", SafeText, nullable=False),
    Column("tool", SafeText, nullable=False),
    Column("arguments", SafeText, nullable=False),
    Column("fingerprint", SafeText, nullable=False),
    Column("read_only", Boolean, nullable=False),
    Column("reply", SafeText, nullable=False),
    Column("state", enum_column(CallState), nullable=False),
    Column("result", SafeText, nullable=False),
    Column("rule", SafeText, nullable=False),
    Column("settled_at", Double),
    Column("whole_result", SafeText),
    Column("origin", _ORIGIN, nullable=False),
    Column("facts", JsonColumn(ResultFacts), nullable=False, server_default="{}"),
    Index("calls_of_turn", "turn_id"),
    Index("calls_of_message", "message_id"),
    Index("calls_alike", "fingerprint", "settled_at"),
)

# Writes that took effect on a branch that the session has left, so that repeating them needs approval.
undone = Table(
    "undone",
    metadata,
    Column("session_id", ForeignKey("sessions.id"), primary_key=True),
    Column("fingerprint", SafeText, primary_key=True),
)

prompts = Table(
    "prompts",
    metadata,
    Column("id", SafeText, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("call_id", ForeignKey("calls.id"), nullable=False),
    Column("tool", SafeText, nullable=False),
    Column("authors", _PEOPLE, nullable=False),
    Column("terms", JsonColumn(tuple[ApprovalRequirement, ...]), nullable=False),
    Column("grantable", Boolean, nullable=False),
    Column("posts", _TEXTS, nullable=False),
    Column("deadline", Double, nullable=False),
    Column("remind_at", Double),
    Column("kind", enum_column(PromptKind), nullable=False),
    Column("options", _TEXTS, nullable=False),
    Column("answer", SafeText, nullable=False),
    Column("votes", _PEOPLE, nullable=False),
    Column("state", enum_column(PromptState), nullable=False),
    Column("outcome", SafeText, nullable=False),
    Column("live", Boolean, nullable=False),
    Column("basis", SafeText, nullable=False),
    Column("scope", SafeText, nullable=False),
    Column("covers", SafeText, nullable=False),
    Column("timeout", Double, nullable=False, server_default="0"),
    Column("warns_of_restore", Boolean, nullable=False, server_default=sa.false()),
    Index("prompts_of_call", "call_id"),
    Index("prompts_of_session", "session_id", "state"),
    _partial_index("prompts_one_open", "call_id", where="state = 'open'", unique=True),
)

# Approvals "for this session".
grants = Table(
    "grants",
    metadata,
    Column("session_id", ForeignKey("sessions.id"), primary_key=True),
    Column("tool", SafeText, primary_key=True),
    Column("person", SafeText, primary_key=True),
    Column("rule", SafeText, primary_key=True),
    Column("scope", SafeText, primary_key=True),
    Column("expires_at", Double, nullable=False),
)

# The chat messages and files that tool results contain, so that a deletion can reach them.
copies = Table(
    "copies",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("call_id", ForeignKey("calls.id")),
    Column("account", SafeText, nullable=False),
    Column("place", SafeText, nullable=False),
    Column("root", SafeText, nullable=False),
    Column("message", SafeText, nullable=False),
    Column("author", SafeText, nullable=False),
    Column("mark", SafeText, nullable=False),
    Column("blob", SafeText, nullable=False),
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
    Column("work", SafeText, nullable=False),
)

# The outbox. A post is due while `shown` is less than `revision`.
posts = Table(
    "posts",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("marker", SafeText, nullable=False, unique=True),
    Column("account", SafeText, nullable=False),
    Column("place", SafeText, nullable=False),
    Column("root", SafeText, nullable=False),
    Column("session_id", ForeignKey("sessions.id")),
    Column("kind", enum_column(PostKind), nullable=False),
    Column("text", SafeText, nullable=False),
    Column("footer", SafeText, nullable=False),
    Column("prompt_id", SafeText),
    Column("grantable", Boolean, nullable=False),
    Column("options", _TEXTS),
    Column("progress", JsonColumn(tuple[CallProgress, ...]), nullable=False),
    Column("notify", _TEXTS, nullable=False),
    Column("names", _PEOPLE, nullable=False),
    Column("file", JsonColumn(StoredFile)),
    Column("draft", Boolean, nullable=False),
    Column("private_to", SafeText),
    Column("handle", SafeText),
    Column("opens_thread", Boolean, nullable=False),
    Column("unless_in", SafeText, nullable=False),
    Column("requester", SafeText, nullable=False),
    Column("turn_id", SafeText, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("shown", Integer, nullable=False),
    Column("refusal", SafeText),
    Column("created_at", Double, nullable=False),
    Column("automation", SafeText, nullable=False, server_default=""),
    Column("leader", SafeText),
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
    Column("marker", SafeText, nullable=False),
    Column("digest", SafeText, nullable=False),
    Column("ref", SafeText),
    _partial_index("parts_by_ref", "ref", where="ref IS NOT NULL"),
)

feedback = Table(
    "feedback",
    metadata,
    Column("account", SafeText, primary_key=True),
    Column("place", SafeText, primary_key=True),
    Column("source", SafeText, primary_key=True),
    Column("turn_id", ForeignKey("turns.id"), nullable=False),
    Column("person", JsonColumn(Person), nullable=False),
    Column("person_key", SafeText, nullable=False),
    Column("value", Integer, nullable=False),
    Column("at", Double, nullable=False),
    Index("feedback_of_turn", "turn_id"),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False),
    Column("what", SafeText, nullable=False),
    Column("person", JsonColumn(Person)),
    Column("account", SafeText, nullable=False),
    Column("place", SafeText, nullable=False),
    Column("session_id", ForeignKey("sessions.id")),
    Column("call_id", ForeignKey("calls.id")),
    Column("prompt_id", SafeText),
    Column("rule", SafeText, nullable=False),
    Column("detail", SafeText, nullable=False),
    Index("audit_of_call", "call_id"),
    Index("audit_of_session", "session_id"),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("origin", SafeText, nullable=False),
    Column("account", SafeText, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("state", enum_column(RunState), nullable=False),
    Column("due_at", Double),
    Column("replay_of", BigInteger),
    Column("source", SafeText, nullable=False),
    Column("key", SafeText, nullable=False),
    Column("title", SafeText, nullable=False),
    Column("authors", _PEOPLE, nullable=False),
    Column("session_id", ForeignKey("sessions.id")),
    Column("worker_id", ForeignKey("sessions.id")),
    Column("asked", Integer, nullable=False),
    Column("agent", SafeText, nullable=False),
    Column("may_be_silent", Boolean, nullable=False),
    Column("retries", Integer, nullable=False),
    Column("backoff", Double, nullable=False),
    Column("workflows", _TEXTS, nullable=False),
    Column("input", SafeText, nullable=False),
    Column("files", _FILES, nullable=False),
    Column("outputs", JsonColumn(tuple[StepOutput, ...]), nullable=False),
    Column("step", SafeText, nullable=False),
    Column("step_failures", Integer, nullable=False),
    Column("repairing", Boolean, nullable=False),
    Column("checklist", SafeText, nullable=False),
    Column("result", SafeText, nullable=False),
    Column("ended_at", Double),
    Column("callback_at", Double),
    Column("callback_tries", Integer, nullable=False),
    Column("callback_outcome", SafeText, nullable=False),
    Column("input_checked", Boolean, nullable=False, server_default=sa.false()),
    Column("input_deleted", Boolean, nullable=False, server_default=sa.false()),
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
    Column("route", SafeText, nullable=False),
    Column("key", SafeText, nullable=False),
    Column("headers", JsonColumn(tuple[tuple[str, str], ...]), nullable=False),
    Column("body", LargeBinary),
    Column("received_at", Double, nullable=False),
    Column("file", JsonColumn(StoredFile)),
    Index("deliveries_alike", "route", "key", "received_at"),
    _partial_index("deliveries_kept", "route", "received_at", where="body IS NOT NULL"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("name", SafeText, primary_key=True),
    Column("settings", SafeText, nullable=False),
    Column("next_at", Double),
    Column("paused", Boolean, nullable=False),
    Column("authors", _PEOPLE, nullable=False),
    Column("account", SafeText, nullable=False),
    Column("session_id", SafeText, nullable=False),
    Index("jobs_by_time", "next_at"),
)

usage = Table(
    "usage",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False),
    Column("person", SafeText, nullable=False),
    Column("place", SafeText, nullable=False),
    Column("session_id", SafeText, nullable=False),
    Column("turn_id", SafeText, nullable=False),
    Column("purpose", SafeText, nullable=False),
    Column("upstream", SafeText, nullable=False),
    Column("model", SafeText, nullable=False),
    Column("outcome", SafeText, nullable=False),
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
    Column("scope", SafeText, primary_key=True),
    Column("day", SafeText, primary_key=True),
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
    Column("kind", enum_column(ChoreKind), primary_key=True),
    Column("person", JsonColumn(Person), nullable=False),
    Column("turn_id", SafeText, nullable=False),
)

pauses = Table(
    "pauses",
    metadata,
    Column("scope", SafeText, primary_key=True),
    Column("person", JsonColumn(Person), nullable=False),
)

# Named counters, each with a time.
tallies = Table(
    "tallies",
    metadata,
    Column("name", SafeText, primary_key=True),
    Column("count", Integer, nullable=False),
    Column("at", Double, nullable=False),
)

warnings = Table(
    "warnings",
    metadata,
    Column("subject", SafeText, primary_key=True),
    Column("text", SafeText, nullable=False),
    Column("count", Integer, nullable=False),
    Column("first_at", Double, nullable=False),
    Column("last_at", Double, nullable=False),
    Column("told_at", Double),
)

logins = Table(
    "logins",
    metadata,
    Column("id", SafeText, primary_key=True),
    Column("digest", SafeText, nullable=False, unique=True),
    Column("kind", SafeText, nullable=False),
    Column("person", JsonColumn(Person), nullable=False),
    Column("person_id", SafeText, nullable=False),
    Column("label", SafeText, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
)

projects = Table(
    "projects",
    metadata,
    Column("name", SafeText, primary_key=True),
    Column("users", _TEXTS, nullable=False),
)

memories = Table(
    "memories",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("audience", SafeText, nullable=False),
    Column("text", SafeText, nullable=False),
    Column("author", JsonColumn(Person), nullable=False),
    Column("created_at", Double, nullable=False),
    Index("memories_of_audience", "audience", "id"),
    # People refer to a memory by its number, so the number of a deleted memory is never reused.
    sqlite_autoincrement=True,
)

credentials = Table(
    "credentials",
    metadata,
    Column("name", SafeText, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
    Column("expires_at", Double),
)

# The next three tables coordinate the replicas of a cluster. Their rows need not outlive the replicas.

leases = Table(
    "leases",
    metadata,
    Column("name", SafeText, primary_key=True),
    Column("holder", SafeText, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("problem", SafeText),
)

claims = Table(
    "claims",
    metadata,
    Column("id", SafeText, primary_key=True),
    Column("upstream", SafeText, nullable=False),
    Column("replica", SafeText, nullable=False),
    Column("owner", SafeText, nullable=False),
    Column("background", Boolean, nullable=False),
    Column("yields", Boolean, nullable=False),
    Column("asked_at", Double, nullable=False),
    Column("state", enum_column(ClaimState), nullable=False),
)

referrals = Table(
    "referrals",
    metadata,
    Column("id", SafeText, primary_key=True),
    Column("account", SafeText, nullable=False),
    Column("method", SafeText, nullable=False),
    Column("arguments", SafeText, nullable=False),
    Column("asked_at", Double, nullable=False),
    Column("answer", SafeText),
)

# Links a session to the conversation that an external coding agent keeps for it.
runner_sessions = Table(
    "runner_sessions",
    metadata,
    Column("session_id", ForeignKey("sessions.id"), primary_key=True),
    Column("runner", SafeText, nullable=False),
    Column("their_id", SafeText, nullable=False),
    Column("folder", SafeText, nullable=False),
    Column("heard_to", BigInteger, nullable=False),
    Column("offers", SafeText, nullable=False),
)
