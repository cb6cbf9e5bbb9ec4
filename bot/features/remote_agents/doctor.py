"""The check for `threadhand doctor`: whether a remote agent's card can be read and used."""

from bot.config import extras
from bot.features.remote_agents.settings import RemoteAgentSettings
from bot.runtime.findings import Check, fault, ok


async def check_remote_agent(settings: RemoteAgentSettings) -> Check:
    """Fetch the agent's card. No message is sent, since the agent might act on it."""
    extras.require("a2a", "a2a", "remote_agents")
    from bot.features.remote_agents.a2a_connection import RemoteAgentError
    from bot.features.remote_agents.remote_agent import fetch_usable_card

    try:
        card = await fetch_usable_card(settings)
    except RemoteAgentError as error:
        yield fault(str(error), "Check its url, origin and headers.")
    else:
        yield ok(f"its card is read, and no message was sent; skills: {len(card.skills)}")
