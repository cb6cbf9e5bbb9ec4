"""Keeps the secret part of a post, such as a link's token, out of the stored post.

The post's text holds a placeholder. The secret is stored encrypted, with the credentials, until it expires.
"""

import re
import secrets

from pydantic import BaseModel
from sqlalchemy import Connection

from storage.files.keyring import Keyring
from storage.queries import credentials
from storage.records import PostKind

_PLACEHOLDER = re.compile(r"sealed[0-9a-f]{24}")
_EXPIRED = "expired"


class _Secret(BaseModel, frozen=True):
    value: str
    expires_at: float
    post: str | None = None
    """The marker of the first post that showed the secret. A placeholder copied into another post reveals nothing."""


def store_secret(conn: Connection, keys: Keyring, value: str, now: float, seconds: float) -> str:
    """Store a secret for this many seconds, and return the placeholder to write in a notice.

    The placeholder has only letters and digits, so no chat client takes it for markup.
    """
    placeholder = f"sealed{secrets.token_hex(12)}"
    secret = _Secret(value=value, expires_at=now + seconds)
    credentials.put(conn, keys, f"post/{placeholder}", secret.model_dump_json(), now, seconds)
    return placeholder


def has_secret(kind: str, text: str) -> bool:
    """Whether a post holds a placeholder. Only the bot's own notices can, never text by a model or a person."""
    return kind == PostKind.NOTICE and bool(_PLACEHOLDER.search(text))


def reveal_secrets(conn: Connection, keys: Keyring, marker: str, text: str, now: float) -> str:
    """Return the text of the post with this marker, with its secrets filled in. This needs a write transaction."""

    def secret_for(placeholder: re.Match[str]) -> str:
        name = f"post/{placeholder[0]}"
        stored = credentials.lock_matching(conn, keys, name, now).get(name)
        if not stored:
            return _EXPIRED
        secret = _Secret.model_validate_json(stored)
        if secret.post is None:
            secret = secret.model_copy(update={"post": marker})
            credentials.put(conn, keys, name, secret.model_dump_json(), now, secret.expires_at - now)
        return secret.value if secret.post == marker else _EXPIRED

    return _PLACEHOLDER.sub(secret_for, text)
