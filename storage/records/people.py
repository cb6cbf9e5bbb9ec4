"""The record of a person, or of the automation that acts in a person's place."""

from dataclasses import dataclass, field

_AUTOMATIC_PREFIXES = ("webhook:", "job:", "workflow:", "agent:", "subagent:", "tool:", "bot:")


@dataclass(frozen=True, slots=True)
class Person:
    """Someone who writes a message, makes a request or decides a prompt.

    The id starts with the platform, as in `slack:U1`.
    """

    id: str
    name: str
    guest: bool = False
    timezone: str = field(default="", compare=False)

    @property
    def automatic(self) -> bool:
        """Whether this is a webhook, a job, a workflow, an agent, a tool or an app, and so cannot be asked anything."""
        return self.id.startswith(_AUTOMATIC_PREFIXES)
