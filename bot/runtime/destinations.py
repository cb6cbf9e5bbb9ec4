"""`DestinationResolver`: finds the account and the place that a name in the config, such as a `deliver_to`, means."""

from collections.abc import Mapping
from dataclasses import dataclass

from agent.permissions.directory import NOWHERE, UserDirectory
from bot.config.accounts import SERVER_ACCOUNT, accounts_on
from channels.base import Channel, GroupChannel, Refused
from storage.records import Thread


@dataclass(frozen=True)
class Destination:
    """A place in which the bot can post without having been addressed there."""

    thread: Thread
    """The top level of the place."""
    places: tuple[str, ...]
    """Every name of the place that rules and settings can match."""
    threaded: bool = True
    """False on a channel without threads, such as the web chat."""


@dataclass(frozen=True)
class DestinationResolver:
    """Resolves place names such as "slack:#ops" through the channels, and checks them against `access.places`."""

    channels: Mapping[str, Channel]
    directory: UserDirectory
    use_titles: bool
    """Whether the config names any place by its title."""

    async def find(self, name: str | None, account: str = "") -> Destination:
        """Return the destination for a name. With no name, it is one whose posts are shown nowhere.

        With several workspaces, the first that knows the place is used, unless `account` names one. Raises `Refused`
        if the bot can't post there, and passes on the channel's other errors.
        """
        if not name:
            return Destination(Thread(SERVER_ACCOUNT, ""), (NOWHERE,))
        candidates = [candidate for candidate in accounts_on(self.channels, name) if account in ("", candidate)]
        cause = "the bot knows no such place" if candidates else "its platform is not configured"
        for candidate in candidates:
            channel = self.channels[candidate]
            if not isinstance(channel, GroupChannel):
                return Destination(Thread(candidate, name), (name,), threaded=False)
            try:
                if place := await channel.find_place(name, sure=len(candidates) == 1):
                    places = await channel.place_names(place, titles=self.use_titles)
                    if not self.directory.allows_place(places):
                        raise Refused("it is not in access.places")
                    return Destination(Thread(candidate, place), places)
            except Refused as refusal:
                cause = str(refusal)
        raise Refused(f"I can't post in {name}: {cause}")
