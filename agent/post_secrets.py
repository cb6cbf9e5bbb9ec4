"""Keeps the secret part of a post, such as a link's token, out of the stored post.

The post's text holds a stand-in. The secret is sealed among the credentials until it expires.
"""

import re
import secrets

from pydantic import BaseModel
from sqlalchemy import Connection

from storage import credentials
from storage.keyring import Keyring
from storage.records import PostKind

_STAND_IN = re.compile(r"sealed[0-9a-f]{24}")
_EXPIRED = "expired"


class _Secret(BaseModel, frozen=True):
    value: str
    expires_at: float
    post: str | None = None
    """The first post that was shown with it. A stand-in that is copied into another post opens nothing."""


def seal(conn: Connection, keys: Keyring, value: str, now: float, seconds: float) -> str:
    """Returns the stand-in to write in a notice. It has only letters and digits, which no client takes for markup."""
    stand_in = f"sealed{secrets.token_hex(12)}"
    secret = _Secret(value=value, expires_at=now + seconds)
    credentials.put(conn, keys, f"post/{stand_in}", secret.model_dump_json(), now, seconds)
    return stand_in


def has_secret(kind: str, text: str) -> bool:
    """Only the bot's own notices can have one, and never what a model or a person wrote."""
    return kind == PostKind.NOTICE and bool(_STAND_IN.search(text))


def opened(conn: Connection, keys: Keyring, marker: str, text: str, now: float) -> str:
    """The text of the post with this marker, as its recipient sees it. It needs a transaction that may write."""

    def value_of(stand_in: re.Match[str]) -> str:
        name = f"post/{stand_in[0]}"
        if not (stored := credentials.lock_matching(conn, keys, name, now).get(name)):
            return _EXPIRED
        secret = _Secret.model_validate_json(stored)
        if secret.post is None:
            secret = secret.model_copy(update={"post": marker})
            credentials.put(conn, keys, name, secret.model_dump_json(), now, secret.expires_at - now)
        return secret.value if secret.post == marker else _EXPIRED

    return _STAND_IN.sub(value_of, text)
