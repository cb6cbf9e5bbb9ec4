"""Records of model calls: what they cost, and their claims on an upstream's slots."""

from dataclasses import dataclass
from enum import StrEnum, auto


@dataclass(frozen=True, slots=True)
class BillingScope:
    """The person, place, session and turn that a model call is counted against."""

    person: str
    """A key that is the same for all of one person's identities."""
    place: str
    session_id: str
    turn_id: str = ""


@dataclass(frozen=True, slots=True)
class ModelUsage:
    """The tokens, time and cost of one request to a model's server."""

    at: float
    purpose: str
    upstream: str
    model: str
    outcome: str
    seconds: float
    input_tokens: int = 0
    """Includes the cached tokens."""
    cached_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None
    """The cost. None if the model has no known price."""
    estimated: bool = False


@dataclass(frozen=True, slots=True)
class Spending:
    """The total usage of several model calls."""

    calls: int = 0
    tokens: int = 0
    cached_tokens: int = 0
    usd: float = 0
    unpriced: int = 0
    """How many of the calls used tokens that have no known price."""


class ClaimState(StrEnum):
    """Whether a claim waits for a slot, holds a slot, or is being displaced from its slot."""

    WAITING = auto()
    HELD = auto()
    DISPLACED = auto()
    """The slot stays held until the claim's call has been cancelled."""


@dataclass(frozen=True, slots=True)
class SlotClaim:
    """A model call's claim on one of an upstream's concurrency slots, shared among the replicas of a cluster."""

    id: str
    upstream: str
    replica: str
    owner: str
    background: bool
    yields: bool
    asked_at: float
    state: ClaimState = ClaimState.WAITING
