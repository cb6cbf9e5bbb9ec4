"""`!console`, which sends a person a link that signs them in to the web console."""

from dataclasses import dataclass

from agent.sessions import post_secrets
from bot.runtime.message_context import MessageContext
from storage.files.keyring import Keyring
from storage.queries import logins


@dataclass(frozen=True)
class ConsoleCommand:
    """The `!console` command."""

    keyring: Keyring
    console_url: str

    def run(self, ctx: MessageContext, _: str) -> None:
        token = logins.new_link(ctx.conn, ctx.person, ctx.now)
        # The outbox stores only a placeholder, which is replaced with the token when the post is sent.
        placeholder = post_secrets.store_secret(ctx.conn, self.keyring, token, ctx.now, logins.LINK_SECONDS)
        link = f"{self.console_url}/login?token={placeholder}"
        text = f"[Open the console]({link}). The link signs in as you, once and within an hour."
        ctx.reply(text, visibility="secret")
