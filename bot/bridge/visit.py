"""One event in the middle of being handled: who sent it, where, and the ways to act on it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar, cast

from sqlalchemy import Connection

from agent.dispatch.backlog import BacklogLimit
from agent.dispatch.base import Dispatcher, WakeupTopic
from agent.permissions.approvals.decisions import DecisionChoice, DecisionRefusal, DecisionService
from agent.permissions.directory import UserDirectory
from agent.profiles.registry import AgentRegistry
from agent.projects.workdir_manager import WorkdirManager
from agent.sessions.steering import SteeringService
from agent.turn.services import TurnServices
from agent.util.formatting import escape_markdown
from bot.bridge.addressing import Intent, addressed, top_level
from bot.bridge.preparing import Prepared
from bot.config.place_settings import PlaceSettings, settings_for_place
from bot.features.automation.jobs.controls import JobControls
from bot.features.automation.runs.service import RunService
from bot.features.subagents.service import SubagentService
from bot.inbound.stored_inbox import decode_event
from bot.runtime.health import HealthChecker
from bot.runtime.places.read_checker import PlaceReadChecker
from channels.base import Channel, ChannelEvent, GroupChannel, Inbound
from storage.files.blobs import BlobStore
from storage.files.keyring import Keyring
from storage.queries import inbox, inputs, outbox, pauses, prompts, sessions
from storage.records import (
    Origin,
    OutboxEntry,
    PendingMessage,
    Person,
    PostContent,
    PostKind,
    PromptKind,
    Session,
    StoredFile,
    Thread,
    ThreadBinding,
    UserPrompt,
)
from storage.schema.columns import new_id

T = TypeVar("T")


class NotYet(Exception):
    """The event must wait for an earlier one that is still in the inbox."""


class Slow(Exception):
    """The event needs work that no transaction can wait for."""

    def __init__(self, work: Callable[[], Awaitable[object]]) -> None:
        self.work = work


@dataclass(frozen=True)
class Services:
    dispatcher: Dispatcher
    directory: UserDirectory
    steering: SteeringService
    decisions: DecisionService
    subagents: SubagentService
    controls: RunService
    intent: Callable[[ChannelEvent], Intent]
    is_command: Callable[[str], bool]
    places: Mapping[str, PlaceSettings]
    setup: TurnServices
    health: HealthChecker
    console_url: str
    blobs: BlobStore
    backlog: BacklogLimit
    workdirs: WorkdirManager
    keyring: Keyring
    readers: PlaceReadChecker

    @property
    def agent_registry(self) -> AgentRegistry:
        return self.setup.agent_registry

    @property
    def model(self) -> str:
        return self.agent_registry.agents["default"].model.label

    def job_controls(self, person: Person) -> JobControls:
        return JobControls(self.controls.jobs, self.directory, person)


@dataclass
class Visit:
    services: Services
    conn: Connection
    channel: Channel
    arrival_id: int
    event: ChannelEvent
    prepared: Prepared
    now: float
    taken: bool = False
    """Whether the message now waits for a turn."""
    binding: ThreadBinding | None = field(init=False)

    def __post_init__(self) -> None:
        self.refresh()

    def refresh(self) -> None:
        self.binding = sessions.get_binding(self.conn, self.thread)

    @property
    def thread(self) -> Thread:
        return Thread(self.channel.account, self.event.place, self.event.thread)

    @property
    def person(self) -> Person:
        return self.prepared.person

    @property
    def place(self) -> PlaceSettings:
        return settings_for_place(self.services.places, self.prepared.places)

    @property
    def said(self) -> PendingMessage:
        """The message, as context."""
        assert self.prepared.composed
        return replace(self.prepared.composed.said, created_at=self.now)

    @property
    def addressed(self) -> bool:
        return addressed(self.event, self.binding if self.place.respond != "mention" else None)

    @property
    def open_prompts(self) -> list[UserPrompt]:
        """Those that this thread shows."""
        shown = outbox.prompts_shown_in(self.conn, self.thread)
        return [prompt for each in shown if (prompt := prompts.get(self.conn, each))]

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
    def direct_with(self) -> str:
        """The sender, if nobody else can read this place."""
        if not self.direct:
            return ""
        alone = any(each.endswith(":dm") for each in self.prepared.places) or not isinstance(self.channel, GroupChannel)
        return self.person.id if alone else ""

    @property
    def top_level(self) -> bool:
        return top_level(self.event)

    @property
    def session(self) -> Session:
        """The thread's, or one like that which it would get, so that looking does not begin one."""
        if self.binding:
            return sessions.get(self.conn, self.binding.session_id)
        place, thread = self.place, self.thread
        where = (thread.account, thread.place, thread.root)
        return Session(new_id(), *where, None, 0, place.agent, self.prepared.places, project=place.project or "")

    @property
    def job_controls(self) -> JobControls:
        return self.services.job_controls(self.person)

    def may_see(self, origin: Origin) -> bool:
        """Whether the sender may see stored content of this origin."""
        return self.services.agent_registry.visibility.may_see(self.conn, [self.person], origin)

    def is_or_outranks(self, requester: Person) -> bool:
        """Whether the sender is that person, under any identity, or an admin."""
        directory = self.services.directory
        return directory.person_key(self.person) == directory.person_key(requester) or directory.is_admin(self.person)

    def overtaken(self, place: str) -> list[tuple[int, ChannelEvent, Intent]]:
        """A place's events that came before this one and are not handled yet."""
        earlier = inbox.unhandled_before(self.conn, self.channel.account, place, self.arrival_id)
        events = ((each.id, decode_event(each)) for each in earlier)
        return [(key, event, self.services.intent(event)) for key, event in events if event]

    def awaited(self, work: Callable[[], Awaitable[T]]) -> T:
        """Once for an event. The transaction is rolled back, and begun again when the work is done."""
        if not self.prepared.awaited:
            raise Slow(work)
        return cast(T, self.prepared.awaited[0])

    def decide(self, prompt_id: str, choice: DecisionChoice, text: str = "") -> DecisionRefusal | None:
        """An approval overtakes anything but what could have closed its prompt first."""
        if choice is not DecisionChoice.DENY and (prompt := prompts.get(self.conn, prompt_id)):
            thread = sessions.get(self.conn, prompt.session_id).thread
            for _, event, intent in self.overtaken(thread.place):
                steers = event.sender == prompt.authors[0].id and intent in (Intent.TEXT, Intent.REQUEST)
                if event.thread == thread.root and (steers or intent in (Intent.STOP, Intent.DENY)):
                    raise NotYet
        refusal = self.services.decisions.decide(self.conn, prompt_id, self.person, choice, text, self.now)
        if not refusal and choice is not DecisionChoice.DENY:
            approves = prompt is not None and prompt.kind is PromptKind.APPROVAL
            self.say_if_paused("I will ask again" if approves else "I will take this up")
        return refusal

    def say_if_paused(self, then: str = "I will take this up") -> None:
        if pauser := pauses.paused_by(self.conn):
            self.say(f"{escape_markdown(pauser.name)} has paused me. {then} once an admin lets me go on.")

    def say(self, text: str) -> None:
        """Answer where the person spoke, and privately if they did so privately."""
        if self.direct and not self.binding and self.prepared.places and not self.top_level:
            self.new_session()
        self._notify(text, private=self.slash)

    def whisper(self, text: str) -> None:
        """Tell the person alone. Where that takes a DM, a stranger is told nothing."""
        if self.admitted or self.channel.allowance.whispers:
            self._notify(text, private=not self.direct)

    def hand_privately(self, text: str) -> None:
        """For a secret. A DM will do only if it is known that nobody else is in it."""
        (self.say if self.direct_with else partial(self._notify, private=True))(text)

    def hand_file(self, file: StoredFile) -> None:
        """As privately as a secret. No platform has a private file in a shared place, so there it goes by DM."""
        session_id = self.binding.session_id if self.binding else None
        self.post(escape_markdown(file.name), session_id, private=not self.direct_with or self.slash, file=file)

    def tell(self, text: str) -> None:
        """Privately if that is unobtrusive, and else where the person spoke."""
        (self.whisper if self.channel.allowance.whispers else self.say)(text)

    def new_session(self) -> ThreadBinding:
        """The thread's first session begins with what was said there before."""
        composed, first = self.prepared.composed, self.binding is None
        alone = self.top_level or bool(composed and composed.alone)
        self.bind(self.create_session().id, self.binding or ThreadBinding("", self.person.id if alone else None))
        assert self.binding
        for each in composed.earlier if composed and first else ():
            if not self.services.is_command(each.text):
                inputs.add(self.conn, self.binding.session_id, each)
        return self.binding

    def own_session(self) -> Session:
        """The thread's, locked and with its place's names as they are now. It is begun if there is none."""
        session = sessions.lock(self.conn, (self.binding or self.new_session()).session_id)
        now = replace(session, places=self.prepared.places, direct_with=self.direct_with)
        if now != session:
            sessions.change_family(self.conn, session.id, places=now.places, direct_with=now.direct_with)
        return now

    def create_session(self, **fields: object) -> Session:
        place = self.place
        fields = {
            "places": self.prepared.places,
            "direct_with": self.direct_with,
            "project": place.project or "",
        } | fields
        return sessions.create(self.conn, self.thread, self.now, agent=place.agent, **fields)

    def bind(self, session_id: str, like: ThreadBinding) -> None:
        self.binding = replace(like, session_id=session_id)
        sessions.bind(self.conn, self.thread, self.binding)

    def post(
        self,
        text: str,
        session_id: str | None,
        *,
        private: bool = False,
        opens_thread: bool = False,
        file: StoredFile | None = None,
    ) -> None:
        post = OutboxEntry(
            marker=new_id(),
            thread=self.thread,
            kind=PostKind.NOTICE,
            content=PostContent(text, file=file),
            created_at=self.now,
            session_id=session_id,
            private_to=self.person.id if private else None,
            handle=self.event.handle if isinstance(self.event, Inbound) else None,
            opens_thread=opens_thread,
        )
        outbox.add(self.conn, post)
        self.services.dispatcher.signal(self.conn, WakeupTopic.OUTBOX, self.channel.account)

    def _notify(self, text: str, *, private: bool) -> None:
        self.post(text, self.binding.session_id if self.binding else None, private=private)
