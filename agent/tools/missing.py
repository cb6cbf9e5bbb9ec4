"""Tells the model of the tools that a turn should have and lacks, and records them on a turn that nobody watches."""

from dataclasses import replace

from agent.tools.toolbox import Catalog
from storage.records import Turn

_KEY = "missing tools"


def note_for_model(catalog: Catalog) -> str:
    if not catalog.servers_down:
        return ""
    return (
        f"These MCP servers are not connected, so you lack their tools for now: {', '.join(catalog.servers_down)}. "
        "If the request needs one of them, say so, and do not guess."
    )


def with_missing_tools(turn: Turn, catalog: Catalog) -> Turn:
    """The turn with a caveat for what its next model call lacks. That replaces the caveat of the call before."""
    gaps = [f"the MCP server {name} was not connected" for name in catalog.servers_down]
    gaps += [f"the tool {name} was missing" for name in catalog.absent]
    others = tuple(each for each in turn.caveats if each[0] != _KEY)
    return replace(turn, caveats=(*others, (_KEY, "; ".join(gaps))) if gaps and turn.quiet else others)


def missing_tools(turn: Turn) -> str:
    """What the turn's last model call lacked, in plain words. Empty if it had all its tools."""
    return dict(turn.caveats).get(_KEY, "")
