"""What `init` is told, and the checks of each answer. A check gives the value to keep, or raises `ValueError`."""

import re
from dataclasses import dataclass, field

from pydantic import HttpUrl, TypeAdapter, ValidationError

from agent.permissions.directory import PersonPattern, is_glob


@dataclass
class Answers:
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
    """By their variables. One that is empty is still to be filled in."""


def url(text: str) -> str:
    try:
        parsed = HttpUrl(text)
    except ValidationError:
        raise ValueError("write a URL that begins with http:// or https://") from None
    if parsed.username or parsed.password or parsed.query or parsed.fragment:
        raise ValueError("write the URL with no user, password, ? or #")
    return str(parsed).rstrip("/")


def homeserver(text: str) -> str:
    """A URL, or a server's name such as example.org."""
    return url(text if "://" in text else f"https://{text}")


def model(text: str) -> str:
    if not re.fullmatch(r"[^\s$]+", text):
        raise ValueError("write the model's name as its server lists it, with no spaces")
    return text


def matrix_id(text: str) -> str:
    if not re.fullmatch(r"@[^\s:]+:\S+", text):
        raise ValueError("write the whole id, as in @hand:example.org")
    return text


def admin(text: str) -> str:
    person = _with_platform(text)
    if is_glob(person) or not re.fullmatch(r"slack:[UW][A-Z0-9]+|matrix:@[^\s:]+:\S+", person):
        raise ValueError("write a Slack member id such as U0123ABC, or a Matrix id such as @ana:example.org")
    return person


def users(text: str) -> str:
    people = [_with_platform(each) for each in text.replace(",", " ").split()]
    try:
        TypeAdapter(list[PersonPattern]).validate_python(people)
    except ValidationError:
        pass
    else:
        if all(each.startswith(("slack:", "matrix:")) for each in people):
            return " ".join(people)
    raise ValueError("write a list such as slack:*, matrix:*:example.org, @ana:example.org")


def users_for(answers: Answers, text: str) -> str:
    """The list of users, checked to let in somebody on each platform that was chosen."""
    listed = users(text)
    platforms = {each.partition(":")[0] for each in (*listed.split(), answers.admin)}
    if answers.homeserver and "matrix" not in platforms:
        server = answers.matrix_user.partition(":")[2]
        raise ValueError(
            f"nobody on Matrix could use the bot. Name people, as in @ana:{server}, "
            f"or write matrix:*:{server} if only your team has accounts there"
        )
    if answers.slack and "slack" not in platforms:
        raise ValueError("nobody on Slack could use the bot. Add slack:*, or member ids such as U0123ABC")
    return listed


def token(prefix: str, text: str) -> str:
    if not re.fullmatch(rf"{prefix}[!-~]+", text):
        swapped = text.startswith(("xoxb-", "xapp-")) and not text.startswith(prefix)
        raise ValueError(f"this token begins with {prefix}{'; the two are swapped' if swapped else ''}")
    return text


def _with_platform(person: str) -> str:
    if re.fullmatch(r"[UW][A-Z0-9]+", person):
        return f"slack:{person}"
    return f"matrix:{person}" if re.match(r"@[^:]+:", person) else person
