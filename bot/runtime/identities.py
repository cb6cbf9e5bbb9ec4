"""Looks a person up on their own platform, for when they act somewhere else, such as in the console."""

from collections.abc import Mapping
from dataclasses import replace

from bot.config.accounts import accounts_on
from bot.runtime.display_names import person_from_profile
from channels.base import Channel, ChannelError, Profile, Refused
from storage.records import Person, Thread

_ANYWHERE = Thread("", "")


async def fetch_home_profile(channels: Mapping[str, Channel], person_id: str, near: Thread = _ANYWHERE) -> Profile:
    """Fetch a person's profile from their platform. Of several workspaces, the one that has `near` is asked first."""
    refusal = Refused("their platform is not configured")
    for account in accounts_on(channels, person_id, first=near.account):
        try:
            return await channels[account].profile(near.place, person_id)
        except Refused as error:
            refusal = error
    raise refusal


async def refresh_person(channels: Mapping[str, Channel], person: Person) -> Person | None:
    """Return the person as their platform describes them now, or None if their account is deactivated.

    During an outage the person is returned unchanged. Someone whom the platform does not know counts as a guest.
    """
    try:
        profile = await fetch_home_profile(channels, person.id)
    except Refused:
        return replace(person, guest=True)
    except ChannelError:
        return person
    return None if profile.gone else person_from_profile(person.id, profile)
