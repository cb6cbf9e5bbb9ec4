"""Reports the tools that a turn should have but lacks, for example because an MCP server is down.

The model is always told. A quiet turn, which nobody watches, also gets a caveat.
"""

from dataclasses import replace

from agent.tools.toolbox import ToolCatalog
from storage.records import Turn

_CAVEAT_KEY = "missing tools"


def note_for_model(catalog: ToolCatalog) -> str:
    """Return the paragraph of the system prompt that names the servers that are down. Empty if there are none."""
    if not catalog.servers_down:
        return ""
    return (
        f"These MCP servers are not connected, so you lack their tools for now: {', '.join(catalog.servers_down)}. "
        "If the request needs one of them, say so, and do not guess."
    )


def with_missing_tools(turn: Turn, catalog: ToolCatalog) -> Turn:
    """Return the turn with a caveat for the tools that its next model call lacks, in place of the previous call's."""
    gaps = [f"the MCP server {name} was not connected" for name in catalog.servers_down]
    gaps += [f"the tool {name} was missing" for name in catalog.absent]
    caveats = tuple((key, text) for key, text in turn.caveats if key != _CAVEAT_KEY)
    if gaps and turn.quiet:
        caveats = (*caveats, (_CAVEAT_KEY, "; ".join(gaps)))
    return replace(turn, caveats=caveats)


def describe_missing_tools(turn: Turn) -> str:
    """Describe the tools that the turn's last model call lacked. Empty if it had all its tools."""
    return dict(turn.caveats).get(_CAVEAT_KEY, "")
