"""What people are asked, and the trail of what they decide."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from storage.records.people import Person


@dataclass(frozen=True, slots=True)
class Terms:
    """What one rule asks of an approval."""

    rule: str
    approvers: tuple[str, ...] = ()
    quorum: int = 1
    self_approve: bool = True
    label: str = field(default="", compare=False)
    """How people know the rule."""

    @property
    def plain(self) -> bool:
        """Whether the requester's own approval is enough."""
        return self == Terms(self.rule)


class PromptKind(StrEnum):
    APPROVAL = auto()
    QUESTION = auto()
    PLAN = auto()


class PromptState(StrEnum):
    OPEN = auto()
    APPROVED = auto()
    ANSWERED = auto()
    DENIED = auto()
    EXPIRED = auto()
    WITHDRAWN = auto()


@dataclass(frozen=True, slots=True)
class Prompt:
    id: str
    session_id: str
    call_id: int
    tool: str
    authors: tuple[Person, ...]
    terms: tuple[Terms, ...]
    grantable: bool
    """Whether "for this session" is on offer."""
    posts: tuple[str, ...]
    """The markers of its post, and of the copies for approvers who are elsewhere."""
    deadline: float
    remind_at: float | None = None
    kind: PromptKind = PromptKind.APPROVAL
    options: tuple[str, ...] = ()
    answer: str = ""
    votes: tuple[Person, ...] = ()
    state: PromptState = PromptState.OPEN
    outcome: str = ""
    live: bool = False
    """Whether a running call waits for its answer, so that it means nothing once that call is over."""
    basis: str = ""
    """What its preview took for granted. An approval holds only while that is so."""
    scope: str = ""
    """The key of the calls that "for this session" would cover."""
    covers: str = ""
    """The same scope, in the words that the prompt shows."""
    timeout: float = 0
    """The time that people get from when it is delivered. With 0, the deadline stands as it is."""


@dataclass(frozen=True, slots=True)
class Deed:
    """A line of the audit trail."""

    at: float
    what: str
    person: Person | None
    """Who decided, or for whom a call was made. None if it was nobody's doing, as with a timeout."""
    account: str
    place: str
    session_id: str | None = None
    call_id: int | None = None
    prompt_id: str | None = None
    rule: str = ""
    detail: str = ""
