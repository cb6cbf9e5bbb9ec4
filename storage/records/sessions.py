"""Records of sessions, and of the threads that they are bound to."""

from dataclasses import dataclass
from enum import StrEnum, auto


@dataclass(frozen=True, slots=True)
class Thread:
    """The address of a conversation. `root` is empty at the top level of a place, as in a DM."""

    account: str
    place: str
    root: str = ""


@dataclass(frozen=True, slots=True)
class SessionOverrides:
    """The changes that people have made to a session's agent.

    Each entry of `tools` and `snippets` is `+NAME` or `-NAME`. A later entry overrides an earlier entry.
    """

    agent: str = ""
    model: str = ""
    tools: tuple[str, ...] = ()
    snippets: tuple[str, ...] = ()


class SessionKind(StrEnum):
    """What a session may do with its project."""

    TASK = auto()
    REVIEW = auto()
    """The session can only read."""
    CHAT = auto()
    """The session has no tools that work in a folder."""


@dataclass(frozen=True, slots=True)
class Session:
    """One conversation with the agent: a tree of messages, and the settings that apply to them.

    A session together with all of its descendants, such as subagents, is called a family.
    """

    id: str
    """A child's id is its parent's id, a dot and a number."""
    account: str
    place: str
    """The platform's id for the channel, room or DM. Empty if the session has nowhere to post."""
    root: str
    leaf_id: int | None
    """The last message of the active branch."""
    epoch: int
    """Goes up whenever a process claims the session. A write under an older epoch is rejected."""
    agent: str = "default"
    places: tuple[str, ...] = ()
    """Every name that the config may use for the place, such as `slack:C123` and `slack:#ops`."""
    planning: bool = False
    aside_of: str | None = None
    """If this session only answers a side question, the session that the question is about."""
    shown_in: str | None = None
    """The session that shows this session's posts, in a channel without threads."""
    private_to: str | None = None
    """The only person who gets the posts, if the bot cannot post in the place itself."""
    handle: str | None = None
    """The channel's token for replying privately, such as the response URL of a slash command."""
    heading: str = ""
    """Set while the session has no thread. Its first post opens a thread under this line."""
    name: str = ""
    """The subagent's name, if the session is a subagent."""
    project: str = ""
    wakes: int = 0
    """How many of the latest consecutive turns were started by a subagent's report."""
    choices: SessionOverrides = SessionOverrides()
    title: str = ""
    bytes_per_token: float | None = None
    """The ratio that follows from the model's last usage report."""
    trimmed_to: int = 0
    """For messages up to this id, the model sees only the start and the end of each tool result."""
    skipped_to: int = 0
    """The model does not see the messages up to this id, because they could not be summarised."""
    direct_with: str = ""
    """The only person who can see the place, if the place is known to be a DM."""
    personal: bool = False
    """Whether the session started in a DM or for one person only. That does not change if others join later."""
    kind: SessionKind = SessionKind.TASK
    worktree: str = ""
    """The worktree's name, if it is not named after the family, as for a fork or a review."""
    deletions: int = 0
    """How often deleted content was removed from the session.

    A step that started before a removal may repeat that content.
    """
    automation: str = ""
    """The webhook route, job or app that the session works for, as in `webhook:ci`.

    Cleared once a person makes a request.
    """

    @property
    def thread(self) -> Thread:
        return Thread(self.account, self.place, self.root)

    @property
    def platform(self) -> str:
        """The prefix of the place's names, such as `slack`."""
        return self.places[0].partition(":")[0] if self.places else ""

    @property
    def shared(self) -> bool:
        """Whether the answers go to a place that several people may read."""
        return bool(self.place) and not (self.direct_with or self.private_to)

    @property
    def family(self) -> str:
        return family_of(self.id)

    @property
    def worktree_name(self) -> str:
        return self.worktree or self.family

    @property
    def parent_id(self) -> str:
        """The parent session's id. Empty for the head of a family."""
        return self.id.rpartition(".")[0]


def family_of(session_id: str) -> str:
    """Return the id of the session at the head of this session's family."""
    return session_id.partition(".")[0]


ANYONE = "*"


@dataclass(frozen=True, slots=True)
class ThreadBinding:
    """Names the current session of a thread."""

    session_id: str
    sole: str | None
    """The person who is alone with the bot in the thread, and so needs no mention.

    `ANYONE` until someone has written.
    """
    muted: bool = False
