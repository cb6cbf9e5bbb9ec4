"""The answers that `init` collects, and a validator for each.

A validator returns the value to keep, or raises a `ValueError` that says what to write instead.
"""

import re
from dataclasses import dataclass, field

from pydantic import HttpUrl, TypeAdapter, ValidationError

from agent.permissions.directory import PersonPattern, is_glob


@dataclass(kw_only=True)
class SetupAnswers:
    """What the operator has chosen for the first config. An empty text means that the setting is left out."""

    model: str = ""
    base_url: str = ""
    key_variable: str = ""
    slack: bool = False
    homeserver: str = ""
    matrix_user: str = ""
    admin: str = ""
    users: str = ""
    public_url: str = ""
    secrets: dict[str, str] = field(default_factory=dict)
    """The secrets for .env, by the names of their variables. An empty value is for the operator to fill in later."""


def validate_url(text: str) -> str:
    try:
        parsed = HttpUrl(text)
    except ValidationError:
        raise ValueError("write a URL that begins with http:// or https://") from None
    if parsed.username or parsed.password or parsed.query or parsed.fragment:
        raise ValueError("write the URL with no user, password, ? or #")
    return str(parsed).rstrip("/")


def validate_homeserver(text: str) -> str:
    """Accept a URL, or a server's name such as example.org."""
    return validate_url(text if "://" in text else f"https://{text}")


def validate_model(text: str) -> str:
    if not re.fullmatch(r"[^\s$]+", text):
        raise ValueError("write the model's name as its server lists it, with no spaces")
    return text


def validate_matrix_id(text: str) -> str:
    if not re.fullmatch(r"@[^\s:]+:\S+", text):
        raise ValueError("write the whole id, as in @hand:example.org")
    return text


def validate_admin(text: str) -> str:
    person = _with_platform(text)
    if is_glob(person) or not re.fullmatch(r"slack:[UW][A-Z0-9]+|matrix:@[^\s:]+:\S+", person):
        raise ValueError("write a Slack member id such as U0123ABC, or a Matrix id such as @ana:example.org")
    return person


def validate_users(text: str) -> str:
    people = [_with_platform(word) for word in text.replace(",", " ").split()]
    try:
        TypeAdapter(list[PersonPattern]).validate_python(people)
    except ValidationError:
        pass
    else:
        if all(person.startswith(("slack:", "matrix:")) for person in people):
            return " ".join(people)
    raise ValueError("write a list such as slack:*, matrix:*:example.org, @ana:example.org")


def validate_users_for_platforms(answers: SetupAnswers, text: str) -> str:
    """Validate the list of users, and check that it lets somebody in on each platform that was chosen."""
    listed = validate_users(text)
    platforms = {person.partition(":")[0] for person in (*listed.split(), answers.admin)}
    if answers.homeserver and "matrix" not in platforms:
        server = answers.matrix_user.partition(":")[2]
        raise ValueError(
            f"nobody on Matrix could use the bot. Name people, as in @ana:{server}, "
            f"or write matrix:*:{server} if only your team has accounts there"
        )
    if answers.slack and "slack" not in platforms:
        raise ValueError("nobody on Slack could use the bot. Add slack:*, or member ids such as U0123ABC")
    return listed


def validate_token(prefix: str, text: str) -> str:
    if not re.fullmatch(rf"{prefix}[!-~]+", text):
        swapped = text.startswith(("xoxb-", "xapp-")) and not text.startswith(prefix)
        raise ValueError(f"this token begins with {prefix}{'; the two are swapped' if swapped else ''}")
    return text


def _with_platform(person: str) -> str:
    """Put "slack:" or "matrix:" before a bare id."""
    if re.fullmatch(r"[UW][A-Z0-9]+", person):
        return f"slack:{person}"
    return f"matrix:{person}" if re.match(r"@[^:]+:", person) else person
