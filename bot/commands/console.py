"""The command that signs a person in to the console."""

from agent.sessions import post_secrets
from bot.bridge.visit import Visit
from storage.queries import logins


def console(visit: Visit, _: str) -> None:
    token = logins.new_link(visit.conn, visit.person, visit.now)
    stand_in = post_secrets.store_secret(visit.conn, visit.services.keyring, token, visit.now, logins.LINK_SECONDS)
    link = f"{visit.services.console_url}/login?token={stand_in}"
    visit.hand_privately(f"[Open the console]({link}). The link signs in as you, once and within an hour.")
