"""The parts of the running bot that HTTP handlers use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from agent.backlog import Backlog
from agent.dispatch.contract import Dispatcher
from agent.permissions.directory import Directory
from agent.profile import Roster
from bot.accounts import WEB
from bot.app import App
from bot.config import Config
from bot.health import Health
from bot.sights import Sights
from channels.contract import Channel
from channels.web import WebChannel
from storage.blobs import Blobs
from storage.database import Database


@dataclass(frozen=True, kw_only=True)
class WebServices:
    """The services that HTTP handlers need, as built from one version of the config."""

    app: App
    config: Config
    db: Database
    dispatcher: Dispatcher
    blobs: Blobs
    channels: Mapping[str, Channel]
    users: Directory
    agents: Roster
    scopes: Sights
    health: Health
    backlog: Backlog

    @property
    def web_channel(self) -> WebChannel:
        """The channel through which the web chat, the console and the API write to the inbox."""
        channel = self.channels[WEB]
        assert isinstance(channel, WebChannel)
        return channel


CurrentWebServices = Callable[[], WebServices]
"""Returns the services of the current config. The server outlives reloads, so it asks again for each request."""
