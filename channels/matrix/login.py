"""Logs in once, and keeps the token and the account's secrets beside the crypto store."""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, Field, SecretStr, ValidationError

from channels.contract import Refused
from channels.matrix.api import Api, Json, LoggedOut
from channels.matrix.settings import MatrixSettings

_FILE = "credentials.json"
_REVOKED = "the access token can't be used any more"
_KEYS_ELSEWHERE = "the access token is for a device whose keys were lost, or are in another client"


def _secret() -> str:
    return secrets.token_hex(32)


class Credentials(BaseModel):
    token: str = ""
    device_id: str = ""
    retired_token: str = ""
    """A configured token whose device has keys that the bot does not hold. It is valid, but of no use."""
    pickle_key: str = Field(default_factory=_secret)
    master_seed: str = Field(default_factory=_secret)
    self_signing_seed: str = Field(default_factory=_secret)


def account_folder(root: Path, settings: MatrixSettings) -> Path:
    return root / quote(settings.user_id, safe="@")


async def log_in(api: Api, settings: MatrixSettings, folder: Path, *, new_device: bool = False) -> Credentials:
    """Use the configured token, else the saved one, else the password. Synapse allows few logins."""
    saved = saved_in(folder)
    retired = _configured_token(settings) if new_device else saved.retired_token
    if new_device or not (me := await with_token(api, settings, saved)):
        me = await _with_password(api, settings, _KEYS_ELSEWHERE if new_device else _REVOKED)
    if me["user_id"] != settings.user_id or not me.get("device_id"):
        raise Refused(f"the login is for {me['user_id']}, and must be for a device of {settings.user_id}")

    credentials = saved.model_copy(update={"token": api.token, "device_id": me["device_id"], "retired_token": retired})
    if credentials != saved:
        _save(folder / _FILE, credentials)
    return credentials


async def with_token(api: Api, settings: MatrixSettings, saved: Credentials) -> Json | None:
    """Give `api` the first token that is valid, and say whose it is."""
    for token in dict.fromkeys((_configured_token(settings), saved.token)):
        if token not in ("", saved.retired_token):
            api.token = token
            with suppress(LoggedOut):
                return await api.call("GET", "account", "whoami")
    return None


def renew_seeds(folder: Path) -> Credentials:
    credentials = saved_in(folder).model_copy(update={"master_seed": _secret(), "self_signing_seed": _secret()})
    _save(folder / _FILE, credentials)
    return credentials


def password_auth(user_id: str, password: SecretStr) -> Json:
    identifier = {"type": "m.id.user", "user": user_id}
    return {"type": "m.login.password", "identifier": identifier, "password": password.get_secret_value()}


def _configured_token(settings: MatrixSettings) -> str:
    return settings.access_token.get_secret_value().strip() if settings.access_token else ""


async def _with_password(api: Api, settings: MatrixSettings, why: str) -> Json:
    if not settings.password:
        raise Refused(f"{why}: set a new matrix.access_token, or matrix.password, and restart the bot")
    api.token = ""
    login = password_auth(settings.user_id, settings.password) | {"initial_device_display_name": "Threadhand"}
    me = await api.call("POST", "login", json=login)
    api.token = me["access_token"]
    return me


def saved_in(folder: Path) -> Credentials:
    file = folder / _FILE
    try:
        return Credentials.model_validate_json(file.read_bytes()) if file.exists() else Credentials()
    except ValidationError:
        raise Refused(f"{file} is damaged: restore it, or remove its folder to start as a new device") from None


def _save(file: Path, credentials: Credentials) -> None:
    for folder in (file.parent.parent, file.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = file.with_suffix(".new")
    partial.touch(mode=0o600)
    with partial.open("w") as out:
        out.write(credentials.model_dump_json())
        out.flush()
        os.fsync(out.fileno())
    partial.replace(file)
