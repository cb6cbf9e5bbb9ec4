"""The file that holds a Matrix account's tokens and secrets, beside its key store."""

import os
import secrets
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, Field, ValidationError

from channels.base import Refused
from channels.matrix.settings import MatrixSettings

_FILE = "credentials.json"


def _new_secret() -> str:
    return secrets.token_hex(32)


class MatrixCredentials(BaseModel):
    """The saved tokens, device id and key seeds of a Matrix account."""

    token: str = ""
    refresh_token: str = ""
    refresh_at: float | None = None
    """When half of the token's lifetime is over. None if the lifetime is not known."""
    device_id: str = ""
    own_device: bool = False
    """Whether the bot created this device with its password, so that no other client can be using the device."""
    retired_token: str = ""
    """A configured token whose device has keys that the bot does not hold. The token is valid, but useless."""
    pickle_key: str = Field(default_factory=_new_secret)
    master_seed: str = Field(default_factory=_new_secret)
    self_signing_seed: str = Field(default_factory=_new_secret)


def account_folder(root: Path, settings: MatrixSettings) -> Path:
    return root / quote(settings.user_id, safe="@")


def load_credentials(folder: Path) -> MatrixCredentials:
    """Return the saved credentials, or new ones if none are saved."""
    file = folder / _FILE
    try:
        return MatrixCredentials.model_validate_json(file.read_bytes()) if file.exists() else MatrixCredentials()
    except ValidationError:
        raise Refused(f"{file} is damaged: restore it, or remove its folder to start as a new device") from None


def save_credentials(folder: Path, credentials: MatrixCredentials) -> None:
    write_private_file(folder / _FILE, credentials.model_dump_json())


def renew_seeds(folder: Path) -> MatrixCredentials:
    """Replace and save the seeds of the cross-signing keys."""
    credentials = load_credentials(folder).model_copy(
        update={"master_seed": _new_secret(), "self_signing_seed": _new_secret()}
    )
    save_credentials(folder, credentials)
    return credentials


def write_private_file(file: Path, text: str) -> None:
    """Replace a file in the account's folder atomically. Only the bot's user can read it."""
    for folder in (file.parent.parent, file.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = file.with_suffix(".new")
    partial.touch(mode=0o600)
    with partial.open("w") as out:
        out.write(text)
        out.flush()
        os.fsync(out.fileno())
    partial.replace(file)
