"""Sessions, and the threads that they are bound to."""

from dataclasses import dataclass
from enum import StrEnum, auto


@dataclass(frozen=True, slots=True)
class Thread:
    """Where a conversation happens. `root` is empty at the top level of a place, as in a DM."""

    account: str
    place: str
    root: str = ""


@dataclass(frozen=True, slots=True)
class Choices:
    """What people have changed about a session's agent. A switch is `+NAME` or `-NAME`, and the later one wins."""

    agent: str = ""
    model: str = ""
    tools: tuple[str, ...] = ()
    snippets: tuple[str, ...] = ()


class Kind(StrEnum):
    TASK = auto()
    REVIEW = auto()
    """It can only read."""
    CHAT = auto()
    """It has no tools for a folder."""


@dataclass(frozen=True, slots=True)
class Session:
    id: str
    """A child's is its parent's, a dot and a number. A session and all that descend from it are a family."""
    account: str
    place: str
    """Empty if it has nowhere to post."""
    root: str
    leaf_id: int | None
    epoch: int
    agent: str = "default"
    places: tuple[str, ...] = ()
    """Every name by which the config may know its place, as in `slack:C123` and `slack:#ops`."""
    planning: bool = False
    aside_of: str | None = None
    """The session that this one only answers a side question about."""
    shown_in: str | None = None
    """The session whose posts its own count as, where there is no thread to tell them apart."""
    private_to: str | None = None
    """Who alone gets its posts, where the bot can't post in the place itself."""
    handle: str | None = None
    heading: str = ""
    """Set for as long as it has no thread. Its first post opens one, under this line."""
    name: str = ""
    """A subagent's."""
    project: str = ""
    wakes: int = 0
    """How many of its last turns in a row were begun by a subagent's report."""
    choices: Choices = Choices()
    title: str = ""
    bytes_per_token: float | None = None
    """As its model last reported."""
    trimmed_to: int = 0
    """The model sees only the ends of the results of the messages up to this id."""
    skipped_to: int = 0
    """The model does not see the messages up to this id, which could not be summarised."""
    direct_with: str = ""
    """The one person who can see its place, if that is known to be a DM."""
    personal: bool = False
    """Whether it began in a DM or for one person's eyes. That stays so, whoever joins later."""
    kind: Kind = Kind.TASK
    worktree: str = ""
    """Set if its worktree is not named for its family, as for a fork or a review."""
    deletions: int = 0
    """How often deleted content was removed from it. A step that began before a removal may repeat that content."""
    automation: str = ""
    """The webhook route, job or app that it works for, as in `webhook:ci`. Empty once a person has asked something."""

    @property
    def thread(self) -> Thread:
        return Thread(self.account, self.place, self.root)

    @property
    def platform(self) -> str:
        """As its places' names begin, such as `slack`."""
        return self.places[0].partition(":")[0] if self.places else ""

    @property
    def shared(self) -> bool:
        """Whether its answers go to a place that several people may read."""
        return bool(self.place) and not (self.direct_with or self.private_to)

    @property
    def family(self) -> str:
        return family_of(self.id)

    @property
    def worktree_name(self) -> str:
        return self.worktree or self.family

    @property
    def parent_id(self) -> str:
        return self.id.rpartition(".")[0]


def family_of(session_id: str) -> str:
    return session_id.partition(".")[0]


ANYONE = "*"


@dataclass(frozen=True, slots=True)
class Binding:
    session_id: str
    sole: str | None
    """The person who has the thread alone with the bot, and so needs no mention. `ANYONE` until one has written."""
    muted: bool = False
