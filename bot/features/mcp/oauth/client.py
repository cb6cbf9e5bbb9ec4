"""The bot as an OAuth client of one MCP server's issuer: how it gets a client id, and where people are redirected."""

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

from bot.features.mcp.oauth.guarded_http import guarded_client
from bot.features.mcp.settings import McpSettings, OAuthSettings

CLIENT_NAME = "Threadhand"


class OAuthClientKind(Enum):
    """How the bot gets its client id from an issuer."""

    CONFIGURED = auto()
    """The operator has registered the bot, and put the client id in the config."""
    DYNAMIC = auto()
    """The bot registers itself with the issuer."""
    DOCUMENT = auto()
    """The client id is the URL of a client ID metadata document."""


@dataclass(frozen=True)
class OAuthClient:
    """Builds the MCP SDK's OAuth objects for one server from its settings."""

    server: str
    settings: McpSettings
    base_url: str
    private_hosts: Sequence[str]
    """The private hosts and networks that `web.private` allows."""

    @property
    def oauth(self) -> OAuthSettings:
        assert self.settings.oauth
        return self.settings.oauth

    @property
    def document_url(self) -> str | None:
        """The URL at which an issuer can read the client ID metadata document. It must be HTTPS."""
        own_url = f"{self.base_url}/oauth/{self.server}/client.json" if self.base_url.startswith("https://") else None
        return self.oauth.client_metadata_url or own_url

    def metadata_document(self) -> dict[str, object]:
        """Return the client ID metadata document, which describes the bot to an issuer."""
        return {
            "client_id": self.document_url,
            "client_name": CLIENT_NAME,
            "redirect_uris": [self.redirect_uri(None)],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        }

    def redirect_uri(self, issuer: str | None) -> str:
        """Return the redirect URI for an issuer. With None, return the metadata document's, which all issuers share."""
        return self._callback_url(issuer_hash(issuer) if issuer else "cimd")

    def kind_for(self, issuer: AuthorizationServerMetadata) -> OAuthClientKind | None:
        """Return how the bot gets a client id from this issuer, or None if it cannot get one."""
        if self.oauth.client_id:
            return OAuthClientKind.CONFIGURED
        if issuer.registration_endpoint and not self.oauth.client_metadata_url:
            return OAuthClientKind.DYNAMIC
        issuer_is_known = issuer.authorization_response_iss_parameter_supported or self.oauth.issuer
        if self.document_url and issuer.client_id_metadata_document_supported and issuer_is_known:
            return OAuthClientKind.DOCUMENT
        return OAuthClientKind.DYNAMIC if issuer.registration_endpoint else None

    def registration_advice(self, issuer: str) -> str:
        return (
            f"Register an application there with the redirect address {self.redirect_uri(issuer)} and set "
            f'mcp.{self.server}.oauth = {{ issuer = "{issuer}", client_id = "...", client_secret = "..." }}. '
            "If it takes client ID metadata documents, that issuer and an HTTPS http.public_url are enough."
        )

    async def discover(self) -> AuthorizationServerMetadata:
        """Fetch the metadata of the server's issuer. Raises `OAuthError`."""
        context = StepContext(
            server_url=str(self.settings.url),
            settings=self._server_settings(),
            http_client_factory=self._http_client_factory(),
        )
        return (await OAuthSteps().discover(context)).authorization_server

    def create_app(self, store: OAuthStore) -> OAuthApp:
        """Return the SDK's OAuth application, which keeps its state in `store`. Raises `OAuthError`."""
        try:
            return OAuthApp(
                CLIENT_NAME,
                store=store,
                redirect_uri=self._callback_url("{issuer_hash}"),
                client_metadata_url=self.document_url,
                server_settings={str(self.settings.url): self._server_settings()},
                steps=None if self.oauth.client_metadata_url else _RegistrationFirst(),
                http_client_factory=self._http_client_factory(),
            )
        except ValueError as error:
            raise self._invalid_settings_error() from error

    def _server_settings(self) -> ServerSettings:
        oauth = self.oauth
        client = None
        secret = oauth.client_secret.get_secret_value() if oauth.client_secret else None
        try:
            if oauth.client_id and oauth.issuer:
                client = RegisteredClient(issuer=oauth.issuer, client_id=oauth.client_id, client_secret=secret)
            return ServerSettings(
                client=client,
                issuer=oauth.issuer,
                scopes=oauth.scopes,
                # If the issuer is fixed, a code that arrives at the shared redirect URI cannot come from another
                # issuer.
                allow_fixed_redirect_uri=bool(oauth.issuer),
                # Entra ID does not advertise PKCE. A stolen code is useless without the client secret anyway.
                assume_pkce_support=bool(secret),
            )
        except ValueError as error:
            raise self._invalid_settings_error() from error

    def _http_client_factory(self) -> Callable[[], httpx2.AsyncClient]:
        hosts = [urlsplit(url).hostname or "" for url in (str(self.settings.url), self.oauth.issuer) if url]
        return partial(guarded_client, [*hosts, *self.private_hosts])

    def _callback_url(self, part: str) -> str:
        return f"{self.base_url}/oauth/{self.server}/{part}/callback"

    def _invalid_settings_error(self) -> OAuthError:
        return OAuthError(f"mcp.{self.server}.oauth is not valid", reason="invalid_settings")


class _RegistrationFirst(OAuthSteps):
    """Tries dynamic registration before the bot's own metadata document.

    An issuer cannot fetch that document from a bot on an intranet.
    """

    async def get_client(self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /) -> RegisteredClient:
        try:
            return await super().get_client(replace(ctx, client_metadata_url=None), discovery, scopes)
        except PreRegistrationRequiredError:
            return await super().get_client(ctx, discovery, scopes)
