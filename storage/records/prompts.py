"""Records of the approvals and questions that people are asked, and of the audit trail."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from storage.records.people import Person
from storage.records.turns import CallState


@dataclass(frozen=True, slots=True)
class ApprovalRequirement:
    """What one rule requires of an approval: who may give it, and how many must."""

    rule: str
    approvers: tuple[str, ...] = ()
    quorum: int = 1
    self_approve: bool = True
    label: str = field(default="", compare=False)
    """The name under which people see the rule."""

    @property
    def requester_alone_suffices(self) -> bool:
        """Whether the requester's own approval is enough."""
        return self == ApprovalRequirement(self.rule)


class PromptKind(StrEnum):
    """What a prompt asks for: the approval of a tool call, an answer to a question, or the approval of a plan."""

    APPROVAL = auto()
    QUESTION = auto()
    PLAN = auto()


class PromptState(StrEnum):
    """Whether a prompt is still open, and otherwise how it was closed."""

    OPEN = auto()
    APPROVED = auto()
    ANSWERED = auto()
    DENIED = auto()
    EXPIRED = auto()
    WITHDRAWN = auto()


@dataclass(frozen=True, slots=True)
class UserPrompt:
    """An approval request, a question or a plan that waits for a person. It belongs to one tool call."""

    id: str
    session_id: str
    call_id: int
    tool: str
    authors: tuple[Person, ...]
    terms: tuple[ApprovalRequirement, ...]
    grantable: bool
    """Whether the prompt offers "for this session"."""
    posts: tuple[str, ...]
    """The markers of the prompt's post, and of the copies for approvers who are elsewhere."""
    deadline: float
    remind_at: float | None = None
    kind: PromptKind = PromptKind.APPROVAL
    options: tuple[str, ...] = ()
    answer: str = ""
    votes: tuple[Person, ...] = ()
    state: PromptState = PromptState.OPEN
    outcome: str = ""
    """The sentence that tells people how the prompt was closed."""
    live: bool = False
    """Whether a running call waits for the answer. Such a prompt means nothing once that call has ended."""
    basis: str = ""
    """The state that the prompt's preview assumed. An approval holds only while that state is unchanged."""
    scope: str = ""
    """The key of the calls that "for this session" would cover."""
    covers: str = ""
    """The same scope, in the words that the prompt shows."""
    timeout: float = 0
    """The seconds that people get once the prompt is delivered. With 0, delivery does not move the deadline."""
    warns_of_restore: bool = False
    """Whether the prompt's posts say that the call may have run after the restored backup was taken."""


ATTEMPT_REFUSED = "attempt refused"
"""The action of the audit event for someone who tried to decide a prompt without the right to."""
_CALL_STATES = {f"call {state}": state for state in CallState}


@dataclass(frozen=True, slots=True)
class AuditEvent:
    """An event in the audit trail."""

    at: float
    what: str
    """A code for the kind of event, such as `call started`. Its first word is the subject, and the rest is the action.

    The codes are stored and exported, so they are never reworded.
    """
    person: Person | None
    """Who decided, or for whom a call was made. None if nobody caused the event, as with a timeout."""
    account: str
    place: str
    session_id: str | None = None
    call_id: int | None = None
    prompt_id: str | None = None
    rule: str = ""
    detail: str = ""

    @property
    def call_state(self) -> CallState | None:
        """The state that a tool call entered, if that is what the event records."""
        return _CALL_STATES.get(self.what)

    @property
    def prompt_change(self) -> str:
        """How a prompt changed, such as `approved`. Empty for any other event, including a refused attempt."""
        subject, _, action = self.what.partition(" ")
        return action if subject == "prompt" and action != ATTEMPT_REFUSED else ""

    @property
    def closes_prompt(self) -> bool:
        return self.prompt_change in list(PromptState)
