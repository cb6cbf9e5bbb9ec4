"""One event in the middle of being handled: who sent it, where, and the ways to act on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher, Topic
from agent.permissions.deciding import Choice, Decisions, Refusal
from agent.permissions.directory import Directory
from agent.steering import Steering
from agent.wording import escape
from bot.bridge.addressing import Intent, top_level
from bot.bridge.arrivals import event_of
from channels.contract import Channel, Event, Inbound
from storage import inbox, inputs, outbox, prompts, sessions
from storage.columns import new_id
from storage.records import Binding, Content, Mode, Person, Post, PostKind, Thread


class NotYet(Exception):
    """The event must wait for an earlier one that is still in the inbox."""


@dataclass(frozen=True)
class Services:
    dispatcher: Dispatcher
    directory: Directory
    steering: Steering
    decisions: Decisions
    intent: Callable[[Event], Intent]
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
        return top_level(self.event)

    def overtaken(self, place: str) -> list[tuple[int, Event, Intent]]:
        """A place's events that came before this one and are not handled yet."""
        earlier = (each for each in inbox.unhandled(self.conn, self.channel.account) if each.id < self.arrival_id)
        events = ((each.id, event_of(each)) for each in earlier)
        return [(key, event, self.services.intent(event)) for key, event in events if event and event.place == place]

    def decide(self, prompt_id: str, choice: Choice, reason: str = "") -> Refusal | None:
        """An approval overtakes anything but what could have closed its prompt first."""
        if choice is not Choice.DENY and (prompt := prompts.get(self.conn, prompt_id)):
            thread = sessions.get(self.conn, prompt.session_id).thread
            for _, event, intent in self.overtaken(thread.place):
                steers = event.sender == prompt.authors[0].id and intent in (Intent.TEXT, Intent.REQUEST)
                if event.thread == thread.root and (steers or intent in (Intent.STOP, Intent.DENY)):
                    raise NotYet
        return self.services.decisions.decide(self.conn, prompt_id, self.person, choice, reason, self.now)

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
