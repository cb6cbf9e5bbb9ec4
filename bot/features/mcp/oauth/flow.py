"""The steps of one person's OAuth sign-in to an MCP server, from the private link to the confirmation code."""

import hashlib
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mcp.client.oauth import Challenge, OAuthStore, StoreKey, UserAuth
from pydantic import BaseModel

from agent.sessions import post_secrets
from bot.features.mcp.oauth import confirmation
from bot.features.mcp.oauth.client import OAuthClient
from bot.features.mcp.oauth.confirmation import CODE_SECONDS, PendingSignIn
from bot.features.mcp.oauth.credential_store import CredentialStore
from bot.features.mcp.settings import McpSettings
from storage.records import Person

LINK_SECONDS = 600
"""How long a sign-in link is valid."""


class SignInInvitation(BaseModel, frozen=True):
    """Who a sign-in link is for, and which session asked. It is stored by the bot, so a browser cannot change it."""

    person: Person
    owner: str
    """The key that all of the person's identities share."""
    session_id: str
    challenge: Challenge | None


@dataclass(frozen=True)
class UnconfirmedTokenStore:
    """An OAuth store that keeps new tokens in memory, so that no call uses them before the person has confirmed.

    Everything but tokens goes to the real store.
    """

    credentials: CredentialStore
    tokens: dict[str, str] = field(default_factory=dict)

    async def get(self, key: StoreKey, /) -> str | None:
        return self.tokens.get(str(key)) if key.kind == "tokens" else await self.credentials.get(key)

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        if key.kind != "tokens":
            return await self.credentials.compare_and_set(key, expected, value, ttl)
        if self.tokens.get(str(key)) != expected:
            return False
        if value is None:
            del self.tokens[str(key)]
        else:
            self.tokens[str(key)] = value
        return True


@dataclass(frozen=True, kw_only=True)
class OAuthFlow:
    """Signs people in to one MCP server.

    The steps are `create_link`, `start`, `exchange_callback` and `hold_for_confirmation`. The person then enters the
    code in chat, which `confirmation.redeem_code` checks.
    """

    server: str
    settings: McpSettings
    credentials: CredentialStore
    base_url: str
    private_hosts: Sequence[str]
    """The private hosts and networks that `web.private` allows."""

    @property
    def client(self) -> OAuthClient:
        return OAuthClient(self.server, self.settings, self.base_url, self.private_hosts)

    def auth(self, owner: str, store: OAuthStore | None = None) -> UserAuth:
        """Return the HTTP authentication that uses and renews this owner's tokens."""
        return self.client.create_app(store or self.credentials).auth(str(self.settings.url), user_id=owner)

    async def create_link(self, invitation: SignInInvitation) -> str:
        """Return a sign-in link to put in a post.

        It has a placeholder, which becomes the token when the post is shown.
        """
        token = secrets.token_hex(24)
        await self.credentials.put(self._storage_key(token), invitation.model_dump_json(), LINK_SECONDS)
        placeholder = await self.credentials.db.write(
            post_secrets.store_secret, self.credentials.keys, token, time.time(), LINK_SECONDS
        )
        return f"{self.base_url}/oauth/{self.server}/start?token={placeholder}"

    async def find_invitation(self, token: str) -> SignInInvitation | None:
        stored = await self.credentials.get(self._storage_key(token))
        return SignInInvitation.model_validate_json(stored) if stored else None

    async def start(self, token: str, invitation: SignInInvitation) -> str:
        """Return the URL of the issuer's consent page. Raises `OAuthError`."""
        auth = self.auth(invitation.owner)
        return (await auth.start_authorization(invitation.challenge, session_id=self._storage_key(token))).url

    async def exchange_callback(
        self, token: str, invitation: SignInInvitation, callback: str
    ) -> UnconfirmedTokenStore | None:
        """Exchange the issuer's callback for tokens.

        Returns None if another request has already done so. Raises `OAuthError`.
        """
        store = UnconfirmedTokenStore(self.credentials)
        url = self.base_url + callback
        app = self.client.create_app(store)
        result = await app.finish_authorization(url, user_id=invitation.owner, session_id=self._storage_key(token))
        return None if result.repeated else store

    async def hold_for_confirmation(
        self, token: str, invitation: SignInInvitation, callback: str, entries: Mapping[str, str]
    ) -> str:
        """Keep the entries aside until the person enters the code that this returns. This uses up the link."""
        pending = PendingSignIn(
            server=self.server,
            person=invitation.person,
            owner=invitation.owner,
            session_id=invitation.session_id,
            code=confirmation.new_code(),
            entries=dict(entries),
            expires_at=time.time() + CODE_SECONDS,
        )
        name = confirmation.storage_name(StoreKey.user_prefix(invitation.owner), self.server)
        await self.credentials.put(name, pending.model_dump_json(), CODE_SECONDS)
        await self.credentials.put(self._storage_key(token + callback, "code"), pending.code, CODE_SECONDS)
        await self.credentials.put(self._storage_key(token), None)
        return pending.code

    async def code_shown_for(self, token: str, callback: str) -> str | None:
        """Return the code that this callback produced, so that the last page can be reloaded.

        Someone who has only the link does not know the callback, and so cannot get the code.
        """
        return await self.credentials.get(self._storage_key(token + callback, "code"))

    def _storage_key(self, secret: str, kind: str = "link") -> str:
        return f"{kind}/{self.server}/{hashlib.sha256(secret.encode(errors='replace')).hexdigest()}"
