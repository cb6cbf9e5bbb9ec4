"""The parts of the running bot that HTTP handlers use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from agent.dispatch.backlog import BacklogLimit
from agent.dispatch.base import Dispatcher
from agent.permissions.directory import UserDirectory
from agent.profiles.registry import AgentRegistry
from bot.config.accounts import WEB_ACCOUNT
from bot.config.base import Config
from bot.inbound.actions.stop import SessionStopService
from bot.runtime.command_registry import CommandRegistry
from bot.runtime.health import HealthChecker
from bot.web.access_scopes import AccessScopeResolver
from channels.base import Channel
from channels.web import WebChannel
from storage.engine.database import Database
from storage.files.blobs import BlobStore


@dataclass(frozen=True, kw_only=True)
class WebServices:
    """The services that HTTP handlers need, as built from one version of the config."""

    config: Config
    db: Database
    dispatcher: Dispatcher
    blobs: BlobStore
    channels: Mapping[str, Channel]
    directory: UserDirectory
    agents: AgentRegistry
    scopes: AccessScopeResolver
    health: HealthChecker
    backlog: BacklogLimit
    commands: CommandRegistry
    stops: SessionStopService

    @property
    def web_channel(self) -> WebChannel:
        """The channel through which the web chat, the console and the API write to the inbox."""
        channel = self.channels[WEB_ACCOUNT]
        assert isinstance(channel, WebChannel)
        return channel


CurrentWebServices = Callable[[], WebServices]
"""Returns the services of the current config. The server outlives reloads, so it asks again for each request."""
