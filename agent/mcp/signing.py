"""Signs one person in to one MCP server, from a private link to the code that confirms it."""

import hashlib
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mcp.client.oauth import (
    Challenge,
    OAuthStore,
    StoreKey,
    UserAuth,
)
from pydantic import BaseModel

from agent import post_secrets
from agent.mcp import confirmation
from agent.mcp.confirmation import CODE_SECONDS, PendingSignIn
from agent.mcp.oauth_client import OAuthClient
from agent.mcp.settings import McpSettings
from agent.vault import Vault
from storage.records import Person

LINK_SECONDS = 600


class Invitation(BaseModel, frozen=True):
    """What a link stands for. It is kept on our side, so a browser can change none of it."""

    person: Person
    owner: str
    """The same for all of the person's identities."""
    session_id: str
    challenge: Challenge | None


@dataclass(frozen=True)
class UnconfirmedStore:
    """An OAuth store that keeps tokens in memory, where no call of the person finds them."""

    vault: Vault
    tokens: dict[str, str] = field(default_factory=dict)

    async def get(self, key: StoreKey, /) -> str | None:
        return self.tokens.get(str(key)) if key.kind == "tokens" else await self.vault.get(key)

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        if key.kind != "tokens":
            return await self.vault.compare_and_set(key, expected, value, ttl)
        if self.tokens.get(str(key)) != expected:
            return False
        if value is None:
            del self.tokens[str(key)]
        else:
            self.tokens[str(key)] = value
        return True


@dataclass(frozen=True)
class Signing:
    server: str
    settings: McpSettings
    vault: Vault
    base_url: str
    private: Sequence[str]
    """The private hosts and networks of `web.private`."""

    @property
    def client(self) -> OAuthClient:
        return OAuthClient(self.server, self.settings, self.base_url, self.private)

    def auth(self, owner: str, store: OAuthStore | None = None) -> UserAuth:
        return self.client.app(store or self.vault).auth(str(self.settings.url), user_id=owner)

    async def link_for_post(self, invitation: Invitation) -> str:
        """A sign-in link for a post's text. Its token is filled in when the post is shown."""
        token = secrets.token_hex(24)
        await self.vault.put(self._key(token), invitation.model_dump_json(), LINK_SECONDS)
        stand_in = await self.vault.db.write(post_secrets.seal, self.vault.keys, token, time.time(), LINK_SECONDS)
        return f"{self.base_url}/oauth/{self.server}/start?token={stand_in}"

    async def invitation(self, token: str) -> Invitation | None:
        stored = await self.vault.get(self._key(token))
        return Invitation.model_validate_json(stored) if stored else None

    async def start(self, token: str, invitation: Invitation) -> str:
        """The page at which the person consents. Raises `OAuthError`."""
        auth = self.auth(invitation.owner)
        return (await auth.start_authorization(invitation.challenge, session_id=self._key(token))).url

    async def exchange(self, token: str, invitation: Invitation, callback: str) -> UnconfirmedStore | None:
        """Trades the callback for tokens. Returns None if another request has done that. Raises `OAuthError`."""
        store, url = UnconfirmedStore(self.vault), self.base_url + callback
        app = self.client.app(store)
        result = await app.finish_authorization(url, user_id=invitation.owner, session_id=self._key(token))
        return None if result.repeated else store

    async def hold(self, token: str, invitation: Invitation, callback: str, entries: Mapping[str, str]) -> str:
        """Keeps the entries until the person enters the code that this returns. The link is used up."""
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
        await self.vault.put(name, pending.model_dump_json(), CODE_SECONDS)
        await self.vault.put(self._key(token + callback, "code"), pending.code, CODE_SECONDS)
        await self.vault.put(self._key(token), None)
        return pending.code

    async def code_shown_for(self, token: str, callback: str) -> str | None:
        """For a reload of the last page. Whoever only has the link does not know the callback."""
        return await self.vault.get(self._key(token + callback, "code"))

    def _key(self, secret: str, kind: str = "link") -> str:
        return f"{kind}/{self.server}/{hashlib.sha256(secret.encode(errors='replace')).hexdigest()}"
