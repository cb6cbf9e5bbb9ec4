"""Builds an agent's system prompt from the ground rules, the config, the project and the features' sections."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from agent.profiles.instructions import fill_variables
from agent.profiles.registry import Agent, AgentRegistry
from agent.util import model_texts
from agent.util.formatting import paragraphs
from storage.records import Person, Session

SystemPromptSection = Callable[[Connection, Agent, Session, Sequence[Person], float], str]
"""Returns a feature's part of the system prompt, or an empty text.

It gets the turn's agent, session, authors and start time. It runs inside a transaction, and must only read.
"""


@dataclass(frozen=True)
class SystemPrompt:
    """Builds the system prompt of a turn. It seldom changes within a turn, so a provider's prompt cache stays valid."""

    agent_registry: AgentRegistry
    sections: Sequence[SystemPromptSection] = ()

    def build(
        self, conn: Connection, agent: Agent, session: Session, authors: Sequence[Person], started_at: float
    ) -> str:
        """Return the whole prompt, ordered from the general to the particular."""
        return paragraphs(
            model_texts.GROUND_RULES,
            self.configured_instructions(agent, session, authors, started_at),
            self.agent_registry.projects.instructions(conn, session, authors),
            *(section(conn, agent, session, authors, started_at) for section in self.sections),
            model_texts.session_role_note(session),
        )

    def configured_instructions(
        self, agent: Agent, session: Session, authors: Sequence[Person], started_at: float
    ) -> str:
        """Return the operator's instructions for the agent and the place, with the snippets that are switched on."""
        place = self.agent_registry.place_profile(session.places)
        snippets = (agent.settings.snippets[name] for name in agent.snippets)
        text = paragraphs(agent.settings.instructions, place.instructions, *snippets)
        if "{{" not in text:
            return text
        date = f"{datetime.fromtimestamp(started_at, self.agent_registry.zone):%A %Y-%m-%d}"
        return fill_variables(text, {"date": date, "place": _place_name(session.places), "person": authors[0].name})


def _place_name(names: Sequence[str]) -> str:
    """Choose the most readable of a place's names."""
    if any(name.endswith(":dm") for name in names):
        return "a direct message"
    for name in names:
        if ":#" in name:
            return name.partition(":")[2]
    return names[0] if names else ""
