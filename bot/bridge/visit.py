"""One event in the middle of being handled: who sent it, where, and the ways to act on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher, Topic
from agent.permissions.deciding import Decisions
from agent.permissions.directory import Directory
from agent.steering import Steering
from agent.wording import escape
from channels.contract import Channel, Event, Inbound
from storage import inputs, outbox, sessions
from storage.columns import new_id
from storage.records import Binding, Content, Mode, Person, Post, PostKind, Thread


@dataclass(frozen=True)
class Services:
    dispatcher: Dispatcher
    directory: Directory
    steering: Steering
    decisions: Decisions
    model: str
    problems: Callable[[], Mapping[str, str | None]]
    """Each connection's name, with what is wrong with it."""


@dataclass
class Visit:
    services: Services
    conn: Connection
    channel: Channel
    arrival_id: int
    event: Event
    person: Person
    now: float
    binding: Binding | None = field(init=False)

    def __post_init__(self) -> None:
        self.refresh()

    def refresh(self) -> None:
        self.binding = sessions.binding(self.conn, self.thread)

    @property
    def thread(self) -> Thread:
        return Thread(self.channel.account, self.event.place, self.event.thread)

    @property
    def admitted(self) -> bool:
        return self.services.directory.admits(self.person)

    @property
    def slash(self) -> bool:
        return isinstance(self.event, Inbound) and self.event.slash

    @property
    def direct(self) -> bool:
        return isinstance(self.event, Inbound) and self.event.direct

    @property
    def top_level(self) -> bool:
        """Whether it was said in a place at large, and so in no conversation yet."""
        return self.slash or self.event.thread == self.event.message

    def say(self, text: str) -> None:
        """Answer where the person spoke, and privately if they did so privately."""
        if self.direct and not self.binding:
            self.new_session()
        self._notify(text, private=self.slash)

    def whisper(self, text: str) -> None:
        """Tell the person alone. Where that takes a DM, a stranger is told nothing."""
        if self.admitted or self.channel.allowance.whispers:
            self._notify(text, private=not self.direct)

    def submit(self, text: str, mode: Mode) -> None:
        if self.slash:
            self._open_thread(text)
        else:
            session_id = (self.binding or self.new_session()).session_id
            self.services.steering.submit(self.conn, session_id, self.person, text, mode, self.now)

    def overhear(self, text: str) -> None:
        """Keep a message as context, if it is in one of the bot's threads."""
        if self.binding and text and not self.slash:
            self.services.steering.submit(self.conn, self.binding.session_id, self.person, text, Mode.CONTEXT, self.now)

    def new_session(self) -> Binding:
        # In a thread that began without the bot, there may be people whom it has not seen.
        sole = self.binding.sole if self.binding else self.person.id if self.top_level else None
        self.binding = Binding(sessions.create(self.conn, self.thread, self.now).id, sole)
        sessions.bind(self.conn, self.thread, self.binding)
        return self.binding

    def _open_thread(self, question: str) -> None:
        """Post a slash command's question. The publisher binds and wakes its session once it has a thread."""
        session = sessions.create(self.conn, self.thread, self.now)
        inputs.add(self.conn, session.id, self.person, question, Mode.PLAIN, self.now)
        content = Content(f"**{escape(self.person.name)}** asked: {question}")
        self._post(content, session.id, opens_thread=True)

    def _notify(self, text: str, *, private: bool) -> None:
        self._post(Content(text), self.binding.session_id if self.binding else None, private=private)

    def _post(
        self, content: Content, session_id: str | None, *, private: bool = False, opens_thread: bool = False
    ) -> None:
        post = Post(
            marker=new_id(),
            thread=self.thread,
            kind=PostKind.NOTICE,
            content=content,
            created_at=self.now,
            session_id=session_id,
            private_to=self.person.id if private else None,
            handle=self.event.handle if isinstance(self.event, Inbound) else None,
            opens_thread=opens_thread,
        )
        outbox.add(self.conn, post)
        self.services.dispatcher.signal(self.conn, Topic.OUTBOX, self.channel.account)
