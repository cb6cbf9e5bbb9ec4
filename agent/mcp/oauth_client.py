"""The bot as an OAuth client of one MCP server's issuer: how it is known there, and where people come back to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import (
    AuthorizationServerMetadata,
    Discovery,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthStore,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    issuer_hash,
)

from agent.mcp.guarded import guarded_client
from agent.mcp.settings import McpSettings, OAuthSettings

NAME = "Threadhand"


class ClientKind(Enum):
    CONFIGURED = auto()
    DYNAMIC = auto()
    DOCUMENT = auto()
    """The URL of a client ID metadata document is the client id."""


@dataclass(frozen=True)
class OAuthClient:
    server: str
    settings: McpSettings
    base_url: str
    private: Sequence[str]
    """The private hosts and networks of `web.private`."""

    @property
    def oauth(self) -> OAuthSettings:
        assert self.settings.oauth
        return self.settings.oauth

    @property
    def document_url(self) -> str | None:
        """Where an issuer reads `document()`. That must be over HTTPS."""
        own = f"{self.base_url}/oauth/{self.server}/client.json" if self.base_url.startswith("https://") else None
        return self.oauth.client_metadata_url or own

    def document(self) -> dict[str, object]:
        return {
            "client_id": self.document_url,
            "client_name": NAME,
            "redirect_uris": [self.redirect_uri(None)],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        }

    def redirect_uri(self, issuer: str | None) -> str:
        """With None, the one in the document, which is the same for every issuer."""
        return self._callback(issuer_hash(issuer) if issuer else "cimd")

    def kind_for(self, issuer: AuthorizationServerMetadata) -> ClientKind | None:
        """How the bot gets a client id from this issuer, if it can."""
        if self.oauth.client_id:
            return ClientKind.CONFIGURED
        if issuer.registration_endpoint and not self.oauth.client_metadata_url:
            return ClientKind.DYNAMIC
        names_itself = issuer.authorization_response_iss_parameter_supported or self.oauth.issuer
        if self.document_url and issuer.client_id_metadata_document_supported and names_itself:
            return ClientKind.DOCUMENT
        return ClientKind.DYNAMIC if issuer.registration_endpoint else None

    def how_to_register(self, issuer: str) -> str:
        return (
            f"Register an application there with the redirect address {self.redirect_uri(issuer)} and set "
            f'mcp.{self.server}.oauth = {{ issuer = "{issuer}", client_id = "...", client_secret = "..." }}. '
            "If it takes client ID metadata documents, that issuer and an HTTPS http.public_url are enough."
        )

    async def discover(self) -> AuthorizationServerMetadata:
        """Raises `OAuthError`."""
        url, settings = str(self.settings.url), self._server_settings()
        context = StepContext(server_url=url, settings=settings, http_client_factory=self._http())
        return (await OAuthSteps().discover(context)).authorization_server

    def app(self, store: OAuthStore) -> OAuthApp:
        """Raises `OAuthError`."""
        try:
            return OAuthApp(
                NAME,
                store=store,
                redirect_uri=self._callback("{issuer_hash}"),
                client_metadata_url=self.document_url,
                server_settings={str(self.settings.url): self._server_settings()},
                steps=None if self.oauth.client_metadata_url else _RegistrationFirst(),
                http_client_factory=self._http(),
            )
        except ValueError as error:
            raise self._invalid() from error

    def _server_settings(self) -> ServerSettings:
        oauth, client = self.oauth, None
        secret = oauth.client_secret.get_secret_value() if oauth.client_secret else None
        try:
            if oauth.client_id and oauth.issuer:
                client = RegisteredClient(issuer=oauth.issuer, client_id=oauth.client_id, client_secret=secret)
            return ServerSettings(
                client=client,
                issuer=oauth.issuer,
                scopes=oauth.scopes,
                # With the issuer fixed, a code that comes to the document's redirect address can be from no other.
                allow_fixed_redirect_uri=bool(oauth.issuer),
                # Entra ID does not say that it has PKCE. Without the secret, a stolen code is of no use anyway.
                assume_pkce_support=bool(secret),
            )
        except ValueError as error:
            raise self._invalid() from error

    def _http(self) -> Callable[[], httpx2.AsyncClient]:
        hosts = [urlsplit(url).hostname or "" for url in (str(self.settings.url), self.oauth.issuer) if url]
        return partial(guarded_client, [*hosts, *self.private])

    def _callback(self, part: str) -> str:
        return f"{self.base_url}/oauth/{self.server}/{part}/callback"

    def _invalid(self) -> OAuthError:
        return OAuthError(f"mcp.{self.server}.oauth is not valid", reason="invalid_settings")


class _RegistrationFirst(OAuthSteps):
    """Offers the bot's own document only where registering fails, since an issuer can't reach a bot on an intranet."""

    async def get_client(self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /) -> RegisteredClient:
        try:
            return await super().get_client(replace(ctx, client_metadata_url=None), discovery, scopes)
        except PreRegistrationRequiredError:
            return await super().get_client(ctx, discovery, scopes)
