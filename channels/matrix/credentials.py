"""The file that keeps the tokens and the account's secrets beside the key store."""

import os
import secrets
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, Field, ValidationError

from channels.base import Refused
from channels.matrix.settings import MatrixSettings

_FILE = "credentials.json"


def _secret() -> str:
    return secrets.token_hex(32)


class MatrixCredentials(BaseModel):
    token: str = ""
    refresh_token: str = ""
    refresh_at: float | None = None
    """When half of the token's lifetime is over. None if its lifetime is not known."""
    device_id: str = ""
    own_device: bool = False
    """Whether the bot made this device with its password, so that no other client can be using the device."""
    retired_token: str = ""
    """A configured token whose device has keys that the bot does not hold. It is valid, but of no use."""
    pickle_key: str = Field(default_factory=_secret)
    master_seed: str = Field(default_factory=_secret)
    self_signing_seed: str = Field(default_factory=_secret)


def account_folder(root: Path, settings: MatrixSettings) -> Path:
    return root / quote(settings.user_id, safe="@")


def load_credentials(folder: Path) -> MatrixCredentials:
    file = folder / _FILE
    try:
        return MatrixCredentials.model_validate_json(file.read_bytes()) if file.exists() else MatrixCredentials()
    except ValidationError:
        raise Refused(f"{file} is damaged: restore it, or remove its folder to start as a new device") from None


def save_credentials(folder: Path, credentials: MatrixCredentials) -> None:
    write_private_file(folder / _FILE, credentials.model_dump_json())


def renew_seeds(folder: Path) -> MatrixCredentials:
    credentials = load_credentials(folder).model_copy(update={"master_seed": _secret(), "self_signing_seed": _secret()})
    save_credentials(folder, credentials)
    return credentials


def write_private_file(file: Path, text: str) -> None:
    """Replace a file of the account's folder atomically, readable only by the bot's user."""
    for folder in (file.parent.parent, file.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = file.with_suffix(".new")
    partial.touch(mode=0o600)
    with partial.open("w") as out:
        out.write(text)
        out.flush()
        os.fsync(out.fileno())
    partial.replace(file)
