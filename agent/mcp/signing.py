"""Signs one person in to one MCP server, from a private link to the tokens."""

import hashlib
import secrets
from dataclasses import dataclass

from mcp.client.oauth import Challenge, OAuthApp, OAuthError, RegisteredClient, ServerSettings, UserAuth
from pydantic import BaseModel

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
class Signing:
    server: str
    settings: McpSettings
    vault: Vault
    base_url: str

    def auth(self, owner: str) -> UserAuth:
        return self._app().auth(str(self.settings.url), user_id=owner)

    async def link(self, invitation: Invitation) -> str:
        token = secrets.token_hex(24)
        await self.vault.put(self._key(token), invitation.model_dump_json(), LINK_SECONDS)
        return f"{self.base_url}/oauth/{self.server}/start?token={token}"

    async def invitation(self, token: str) -> Invitation | None:
        stored = await self.vault.get(self._key(token))
        return Invitation.model_validate_json(stored) if stored else None

    async def start(self, token: str, invitation: Invitation) -> str:
        """The page at which the person consents. Raises `OAuthError`."""
        auth = self.auth(invitation.owner)
        return (await auth.start_authorization(invitation.challenge, session_id=self._key(token))).url

    async def finish(self, token: str, invitation: Invitation, target: str) -> bool:
        """False if it was finished before. The link is then used up. Raises `OAuthError`."""
        url = self.base_url + target
        result = await self._app().finish_authorization(url, user_id=invitation.owner, session_id=self._key(token))
        await self.vault.put(self._key(token), None)
        return not result.repeated

    def _key(self, token: str) -> str:
        return f"link/{self.server}/{hashlib.sha256(token.encode(errors='replace')).hexdigest()}"

    def _app(self) -> OAuthApp:
        oauth = self.settings.oauth
        assert oauth
        secret = oauth.client_secret.get_secret_value() if oauth.client_secret else None
        try:
            client = None
            if oauth.client_id and oauth.issuer:
                client = RegisteredClient(issuer=oauth.issuer, client_id=oauth.client_id, client_secret=secret)
            own = ServerSettings(client=client, issuer=oauth.issuer, scopes=oauth.scopes)
            return OAuthApp(
                "Threadhand",
                store=self.vault,
                redirect_uri=f"{self.base_url}/oauth/{self.server}/{{issuer_hash}}/callback",
                server_settings={str(self.settings.url): own},
            )
        except ValueError as error:
            raise OAuthError(f"mcp.{self.server}.oauth is not valid", reason="invalid_settings") from error
