"""What a command or an action knows about the event that it handles, and its means of replying."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from agent.permissions.directory import UserDirectory
from agent.util.formatting import escape_markdown, paragraphs
from bot.config.place_settings import PlaceSettings
from channels.base import Channel, ChannelEvent, GroupChannel, Inbound
from storage.engine.database import Database
from storage.queries import inputs, outbox, prompts, sessions
from storage.records import (
    CopiedContent,
    OutboxEntry,
    PendingMessage,
    Person,
    PostContent,
    PostKind,
    Session,
    StoredFile,
    Thread,
    ThreadBinding,
    UserPrompt,
)
from storage.schema.columns import new_id

CAPTION_SECONDS = 3.0
"""How long a file that was sent with no text waits for a caption before its turn starts."""

ReplyVisibility = Literal["thread", "prefer_private", "private", "secret"]
"""Who sees a reply.

- "thread": everyone who saw the message. The reply to a slash command is therefore private.
- "prefer_private": only the sender if the platform has private messages inside a place, and otherwise the thread.
- "private": only the sender, by DM if need be. Someone without access is sent no DM, and so is told nothing.
- "secret": only the sender, even in a DM, unless the DM is known to have no other member.
"""


def is_top_level(event: ChannelEvent) -> bool:
    """Whether the event is a message outside any thread, and so belongs to no conversation yet."""
    return isinstance(event, Inbound) and (event.slash or event.thread == event.message)


@dataclass(frozen=True, kw_only=True)
class MessageExpansion:
    """Context that a feature adds to a request, such as the threads that the request links to."""

    inputs: Sequence[PendingMessage] = ()
    warnings: Sequence[str] = ()
    """Sentences in Markdown that tell the thread what could not be read."""
    links_read: Sequence[str] = ()
    """The links whose content was read, for the audit trail."""
    copies: Sequence[CopiedContent] = ()
    """The platform messages that `inputs` repeat. They are recorded, so that a deletion reaches these copies too."""


@dataclass(frozen=True, kw_only=True)
class MessageContent:
    """A chat message and the context that came with it, in the form in which a session stores them."""

    message: PendingMessage
    quoted: Sequence[PendingMessage] = ()
    """What the message replies to, forwards or links to."""
    history: Sequence[PendingMessage] = ()
    """The thread's earlier messages, without commands. The thread's first session starts with them."""
    has_earlier_messages: bool = False
    """Whether the thread has any earlier message, even if that is only a command."""
    sender_is_alone: bool = False
    """Whether it is known that no other person has written in the thread."""
    transcripts: Sequence[str] = ()
    """The transcripts of the audio attachments, as Markdown quotes."""
    is_inaudible: bool = False
    """Whether the message is only a voice note, and that could not be transcribed."""
    warnings: Sequence[str] = ()
    """Sentences in Markdown that tell the thread what could not be read."""
    links_read: Sequence[str] = ()
    copies: Sequence[CopiedContent] = ()
    """The messages of the linked threads that `quoted` repeats."""

    @property
    def notice(self) -> str:
        """The transcripts and the warnings as one post. Empty if there are none."""
        warnings = f"⚠️ {' '.join(self.warnings)}" if self.warnings else ""
        return paragraphs(*self.transcripts, warnings)


@dataclass(frozen=True)
class EventDetails:
    """What was looked up about an event before its transaction."""

    person: Person
    places: tuple[str, ...] = ()
    """The names by which the config can refer to the event's place. Empty if not needed, or if the look-up failed."""
    content: MessageContent | None = None
    """None if the event is not a message, or is a message that does not concern the bot."""
    is_watched: bool = False
    """Whether the message begins a thread that the bot should look at, although nobody has addressed the bot."""


@dataclass(frozen=True, kw_only=True)
class CommandPrepareContext:
    """What a command's `prepare` step knows. It is a snapshot, taken before the command's transaction begins."""

    db: Database
    person: Person
    places: tuple[str, ...]
    is_slash: bool
    binding: ThreadBinding | None
    """None if the thread has no session."""
    session: Session
    """The thread's session, or an unsaved stand-in for the session that the thread would get."""


@dataclass(kw_only=True)
class MessageContext:
    """One inbox event inside the transaction that handles it: who sent it, where, and how to reply."""

    conn: Connection
    now: float
    channel: Channel
    inbox_id: int
    event: ChannelEvent
    details: EventDetails
    place: PlaceSettings
    directory: UserDirectory
    dispatcher: Dispatcher
    prepared: Any = None
    """What the command's `prepare` step returned."""
    accepted: bool = False
    """Whether the message has been accepted, and now waits for a turn."""
    binding: ThreadBinding | None = field(init=False)
    """The link from the thread to its current session. None if the thread has no session."""

    def __post_init__(self) -> None:
        self.binding = sessions.get_binding(self.conn, self.thread)

    @property
    def thread(self) -> Thread:
        return Thread(self.channel.account, self.event.place, self.event.thread)

    @property
    def sessions(self) -> "ThreadSessions":
        return ThreadSessions(self)

    @property
    def person(self) -> Person:
        """The sender."""
        return self.details.person

    @property
    def places(self) -> tuple[str, ...]:
        """The names by which the config can refer to this place."""
        return self.details.places

    @property
    def content(self) -> MessageContent:
        """The message with its context. Only a chat message that concerns the bot has it."""
        assert self.details.content
        return self.details.content

    @property
    def message(self) -> PendingMessage:
        """The message as a session stores it. Its mode is "context", so by itself it starts no turn."""
        return replace(self.content.message, created_at=self.now)

    @property
    def is_admitted(self) -> bool:
        """Whether the sender has access to the bot."""
        return self.directory.admits(self.person)

    @property
    def is_admin(self) -> bool:
        return self.directory.is_admin(self.person)

    @property
    def is_slash(self) -> bool:
        """Whether the message is a slash command, which nobody but its sender has seen."""
        return isinstance(self.event, Inbound) and self.event.slash

    @property
    def is_direct(self) -> bool:
        """Whether the message was sent in a DM."""
        return isinstance(self.event, Inbound) and self.event.direct

    @property
    def is_top_level(self) -> bool:
        return is_top_level(self.event)

    @property
    def direct_with(self) -> str:
        """The sender's id if this is a DM that nobody else can read, and otherwise empty."""
        if not self.is_direct:
            return ""
        is_one_to_one = any(name.endswith(":dm") for name in self.places)
        return self.person.id if is_one_to_one or not isinstance(self.channel, GroupChannel) else ""

    def may_act_for(self, requester: Person) -> bool:
        """Whether the sender is `requester`, under any of their identities, or an admin."""
        return self.directory.person_key(self.person) == self.directory.person_key(requester) or self.is_admin

    def open_prompts(self) -> list[UserPrompt]:
        """Return the open approval prompts and questions that this thread shows."""
        prompt_ids = outbox.prompts_shown_in(self.conn, self.thread)
        return [prompt for prompt_id in prompt_ids if (prompt := prompts.get(self.conn, prompt_id))]

    def reply(self, text: str, *, visibility: ReplyVisibility = "thread") -> None:
        """Put a reply in Markdown into the outbox. It is sent once the transaction has committed."""
        can_whisper = self.channel.allowance.has_private_replies
        match visibility:
            case "private":
                if self.is_admitted or can_whisper:
                    self._post(PostContent(text), private=not self.is_direct)
            case "prefer_private" if can_whisper:
                self._post(PostContent(text), private=not self.is_direct)
            case "secret" if not self.direct_with:
                self._post(PostContent(text), private=True)
            case _:
                if self.is_direct and not self.binding and self.places and not self.is_top_level:
                    self.sessions.start_new()
                self._post(PostContent(text), private=self.is_slash)

    def send_file(self, file: StoredFile, *, secret: bool = False) -> None:
        """Put a file into the outbox, for the thread or, if `secret`, for the sender alone.

        No platform has private files in a shared place, so from there a secret file goes by DM.
        """
        private = self.is_slash or (secret and not self.direct_with)
        self._post(PostContent(escape_markdown(file.name), file=file), private=private)

    def _post(self, content: PostContent, *, private: bool) -> None:
        post_notice(self, content, self.binding.session_id if self.binding else None, private=private)


def post_notice(
    ctx: MessageContext,
    content: PostContent,
    session_id: str | None,
    *,
    private: bool = False,
    opens_thread: bool = False,
) -> None:
    """Put a notice for the event's thread into the outbox, on behalf of a given session. Commands use `ctx.reply`."""
    post = OutboxEntry(
        marker=new_id(),
        thread=ctx.thread,
        kind=PostKind.NOTICE,
        content=content,
        created_at=ctx.now,
        session_id=session_id,
        private_to=ctx.person.id if private else None,
        handle=ctx.event.handle if isinstance(ctx.event, Inbound) else None,
        opens_thread=opens_thread,
    )
    outbox.add(ctx.conn, post)
    ctx.dispatcher.signal(ctx.conn, WakeupTopic.OUTBOX, ctx.channel.account)


@dataclass(frozen=True)
class ThreadSessions:
    """Reads, starts and switches the session of the thread that an event is in. It keeps `ctx.binding` up to date."""

    ctx: MessageContext

    def current(self) -> Session:
        """Return the thread's session. If there is none, return an unsaved stand-in, so that looking starts none."""
        ctx = self.ctx
        if ctx.binding:
            return sessions.get(ctx.conn, ctx.binding.session_id)
        return unsaved_session(new_id(), ctx.thread, ctx.place.agent, ctx.places, project=ctx.place.project or "")

    def lock_or_start(self) -> Session:
        """Lock the thread's session, starting one if there is none, and store the place's present names in it."""
        ctx = self.ctx
        binding = ctx.binding or self.start_new()
        stored = sessions.lock(ctx.conn, binding.session_id)
        updated = replace(stored, places=ctx.places, direct_with=ctx.direct_with)
        if updated != stored:
            sessions.change_family(ctx.conn, stored.id, places=updated.places, direct_with=updated.direct_with)
        return updated

    def start_new(self) -> ThreadBinding:
        """Create a session and bind the thread to it. A thread's first session starts with the thread's history."""
        ctx, content = self.ctx, self.ctx.details.content
        session = self.create_unbound()
        if ctx.binding:
            return self.bind(session.id, ctx.binding)

        sender_is_alone = ctx.is_top_level or bool(content and content.sender_is_alone)
        binding = self.bind(session.id, ThreadBinding(session.id, ctx.person.id if sender_is_alone else None))
        for message in content.history if content else ():
            inputs.add(ctx.conn, session.id, message)
        return binding

    def create_unbound(self, **fields: object) -> Session:
        """Create a session with this place's agent and project, without making it the thread's current session."""
        ctx = self.ctx
        defaults = {"places": ctx.places, "direct_with": ctx.direct_with, "project": ctx.place.project or ""}
        return sessions.create(ctx.conn, ctx.thread, ctx.now, agent=ctx.place.agent, **(defaults | fields))

    def bind(self, session_id: str, like: ThreadBinding) -> ThreadBinding:
        """Make a session the thread's current one. The binding's other fields, such as `muted`, come from `like`."""
        binding = replace(like, session_id=session_id)
        sessions.bind(self.ctx.conn, self.ctx.thread, binding)
        self.ctx.binding = binding
        return binding


def unsaved_session(session_id: str, thread: Thread, agent: str, places: tuple[str, ...], project: str = "") -> Session:
    """Make a stand-in for a session that does not exist yet, so that rules can be checked against it."""
    return Session(session_id, thread.account, thread.place, thread.root, None, 0, agent, places, project=project)
