"""Logs in to Matrix, and keeps the access token valid. Synapse allows few logins, so the password is tried last."""

import asyncio
import time
from pathlib import Path

import structlog
from pydantic import SecretStr

from channels.base import ChannelError, Refused, Unreachable
from channels.matrix.api import ConfirmationRequiredError, Json, LoggedOutError, MatrixApi
from channels.matrix.credentials import load_credentials, save_credentials
from channels.matrix.settings import MatrixSettings

log = structlog.get_logger()

DEVICE_NAME = "Threadhand"
_REVOKED = "the access token can't be used any more"
_EXPIRED = "the access token has expired, and no matrix.refresh_token renews it"
_KEYS_ELSEWHERE = "the access token is for a device whose keys were lost, or are in another client"


class LoginRefusedError(Refused):
    """The password was refused, or the login is for another account. Frequent retries would lock the account."""


class MatrixLogin:
    """The login of one device. It saves each new token before it gives that token to the `MatrixApi`."""

    def __init__(self, api: MatrixApi, settings: MatrixSettings, folder: Path) -> None:
        self.credentials = load_credentials(folder)
        self._api = api
        self._settings = settings
        self._folder = folder
        self._renewing = asyncio.Lock()
        self._expired: set[str] = set()
        """The tokens that got a soft logout, which leaves their device in place."""

    async def start(self) -> None:
        """Use the configured token, else the saved token, else a refresh token, else the password."""
        if owner := await self.owner_of_token():
            self._use_session(owner | {"access_token": self._api.token}, fresh=False)
        elif not await self._refresh(may_change_device=True):
            soft = self.credentials.token in self._expired
            await self._log_in_with_password(_EXPIRED if self._expired else _REVOKED, same_device=soft)
        self._api.renew = self._renew

    async def replace_device(self) -> None:
        """Log in as a new device, because the present device's keys are lost or out of date."""
        await self._log_in_with_password(
            _KEYS_ELSEWHERE, same_device=False, retired_token=_reveal(self._settings.access_token)
        )

    async def refresh_if_due(self) -> None:
        """Refresh ahead of time, so that `threadhand doctor` finds a valid token while the bot runs."""
        async with self._renewing:
            due = self.credentials.refresh_at
            if due and time.time() > due and not await self._refresh():
                self.credentials = self.credentials.model_copy(update={"refresh_at": None})

    async def owner_of_token(self) -> Json | None:
        """Give the API client the first token that is valid, and return its `whoami` answer. Nothing is saved."""
        for token in dict.fromkeys((_reveal(self._settings.access_token), self.credentials.token)):
            if token not in ("", self.credentials.retired_token):
                self._api.token = token
                try:
                    return await self._api.call("GET", "account", "whoami")
                except LoggedOutError as error:
                    if error.soft:
                        self._expired.add(token)
        return None

    async def _renew(self, refused_token: str, soft: bool) -> bool:
        """Get a new token for the same device. Return False if only a new device could get one."""
        async with self._renewing:
            if self._api.token != refused_token or await self._refresh():
                return True
            if not (soft and self._settings.password):
                return False
            try:
                await self._log_in_with_password(_EXPIRED, same_device=True)
            except LoginRefusedError:
                self._api.renew = None  # The connection ends, and the next one waits before it tries the password.
                return False
            return True

    async def _refresh(self, *, may_change_device: bool = False) -> bool:
        """Try the saved refresh token, and then the configured one, which belongs to the configured access token."""
        saved = self.credentials
        configured_token = _reveal(self._settings.access_token)
        candidates = [saved.refresh_token]
        if configured_token == saved.token or (may_change_device and configured_token != saved.retired_token):
            candidates.append(_reveal(self._settings.refresh_token))
        for token in filter(None, candidates):
            try:
                tokens = await self._api.call("POST", "refresh", json={"refresh_token": token}, token="")
            except (LoggedOutError, Refused):
                continue
            owner = {"user_id": self._settings.user_id, "device_id": saved.device_id}
            if token != saved.refresh_token:
                owner = await self._api.call("GET", "account", "whoami", token=tokens["access_token"])
            self._use_session(owner | {"refresh_token": token} | tokens, fresh=True)
            return True
        return False

    async def _log_in_with_password(self, reason: str, *, same_device: bool, **changes: str) -> None:
        """Log in again, and save `changes` with the new credentials.

        `reason` explains the error if no password is set.
        """
        if not (password := self._settings.password):
            raise Refused(f"{reason}: set a new matrix.access_token, or matrix.password, and restart the bot")
        before = self.credentials
        auth = password_auth(self._settings.user_id, password)
        device = {"device_id": before.device_id} if same_device else {"initial_device_display_name": DEVICE_NAME}
        try:
            answer = await self._api.call("POST", "login", json=auth | device | {"refresh_token": True}, token="")
        except Refused as refusal:
            raise LoginRefusedError(str(refusal)) from None
        self._use_session(answer, fresh=True, own_device=before.own_device or not same_device, **changes)
        if before.own_device and not same_device:
            await self._delete_device(before.device_id, auth)

    async def _delete_device(self, device_id: str, auth: Json) -> None:
        """Delete a replaced device.

        People's clients would otherwise go on encrypting for a device that nobody reads.
        """
        token = self._api.token
        try:
            try:
                await self._api.call("DELETE", "devices", device_id, json={}, token=token)
            except ConfirmationRequiredError as required:
                confirmed = {"auth": auth | {"session": required.challenge.get("session")}}
                await self._api.call("DELETE", "devices", device_id, json=confirmed, token=token)
        except ChannelError as error:
            log.info("the bot's earlier Matrix device was not deleted", device=device_id, cause=str(error))

    def _use_session(self, session: Json, *, fresh: bool, **changes: object) -> None:
        """Save a session and use it. A `fresh` session comes from a login or a refresh, and replaces all tokens."""
        if session["user_id"] != self._settings.user_id or not session.get("device_id"):
            raise LoginRefusedError(
                f"the login is for {session['user_id']}, and must be for a device of {self._settings.user_id}"
            )
        update = {"token": session["access_token"], "device_id": session["device_id"]}
        another_device = session["device_id"] != self.credentials.device_id
        if another_device:
            update["own_device"] = False
        if fresh or another_device:
            lifetime = session.get("expires_in_ms")
            update["refresh_token"] = session.get("refresh_token", "")
            update["refresh_at"] = time.time() + lifetime / 2000 if lifetime else None
        credentials = self.credentials.model_copy(update=update | changes)
        try:
            if credentials != self.credentials:
                save_credentials(self._folder, credentials)
        except OSError as error:
            raise Unreachable(f"the Matrix login can't be saved in {self._folder}: {error.strerror}") from None
        self.credentials = credentials
        self._api.token = credentials.token


def password_auth(user_id: str, password: SecretStr) -> Json:
    """Return the body that authenticates a request with the account's password."""
    identifier = {"type": "m.id.user", "user": user_id}
    return {"type": "m.login.password", "identifier": identifier, "password": password.get_secret_value()}


def _reveal(token: SecretStr | None) -> str:
    return token.get_secret_value().strip() if token else ""
