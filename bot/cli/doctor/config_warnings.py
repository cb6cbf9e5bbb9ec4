"""Finds the gaps in a valid config, such as a platform that lets nobody in.

`doctor` prints these findings, and `serve` logs them when it starts.
"""

from collections.abc import Iterator

from agent.permissions.directory import UserDirectory
from bot.config.settings import Settings
from bot.runtime.findings import DoctorFinding, fault, ok, warning

_EXAMPLE_USERS = {"slack": "slack:*", "matrix": "matrix:*:example.org"}


def configured_destinations(settings: Settings) -> dict[str, str]:
    """Return each place in which the config has the bot post by itself, by the key of its setting."""
    places = {key: place for declared in settings.declarations for key, place in declared.destinations.items()}
    if settings.warnings.place:
        places["warnings.place"] = settings.warnings.place
    return places


def has_automatic_senders(settings: Settings) -> bool:
    """Return whether anything but people, such as a webhook or a job, can start a turn."""
    return any(names for declared in settings.declarations for names in declared.senders.values())


def find_config_gaps(settings: Settings) -> Iterator[DoctorFinding]:
    for key, place in configured_destinations(settings).items():
        platform = place.partition(":")[0]
        if platform not in settings.platforms:
            yield fault(f"{key}: {place} is on a platform that is not configured", f"Add [{platform}].")
    if not settings.access.admins and has_automatic_senders(settings):
        yield warning(
            "access.admins is not set, so only a rule's approvers can decide a webhook's or a job's prompts",
            'Set it, as in ["slack:U123"].',
        )
    yield from _check_access(settings)


def _check_access(settings: Settings) -> Iterator[DoctorFinding]:
    directory = UserDirectory(settings.access, settings.people, settings.roles)
    posted_to = {place.partition(":")[0] for place in configured_destinations(settings).values()}
    users_are_default = "users" not in settings.access.model_fields_set
    for platform in sorted(settings.platforms):
        fix = f"Name people in access.users or THREADHAND_USERS, as in {_EXAMPLE_USERS[platform]}."
        if not directory.admits_anyone_on(platform):
            # A platform may be there only for the posts of jobs and webhooks.
            level = warning if platform in posted_to else fault
            yield level(f"{platform.capitalize()} lets in nobody, so every request and invite is declined", fix)
        elif users_are_default and platform == "slack":
            yield ok("access.users is not set, so Slack lets in the workspace's full members")
        elif users_are_default:
            yield warning("access.users is not set, so Matrix lets in nobody but admins", fix)
