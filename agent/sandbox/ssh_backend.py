"""The shell backend that runs commands on another machine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import asyncssh

from agent.sandbox.base import CommandReport, CommandStartError, build_script
from agent.sandbox.disk_quota import MEGABYTE
from agent.sandbox.local_process import GRACE_SECONDS
from agent.sandbox.masks import NO_MASKS, PathMasks
from agent.sandbox.settings import ShellSettings, SshSettings

CONNECT_SECONDS = 15


class _ReportingSession(asyncssh.SSHClientSession[bytes]):
    """Passes an SSH session's output and exit status to a `CommandReport`."""

    def __init__(self, report: CommandReport) -> None:
        self._report = report

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._report.add_output(data)

    def eof_received(self) -> bool:
        return True  # Keep our side open: the exit status may still come, and closing would kill the command.

    def exit_status_received(self, status: int) -> None:
        self._report.end(status)

    def exit_signal_received(self, signal: str, core_dumped: bool, msg: str, lang: str) -> None:
        self._report.end(f"it was ended by signal {signal}")

    def connection_lost(self, exc: Exception | None) -> None:
        self._report.end("the connection was lost")


@dataclass(frozen=True)
class SshBackend:
    """Runs each command over a new SSH connection, in a folder of the other machine."""

    settings: ShellSettings
    target: SshSettings
    key_file: Path
    hides_files = False

    @property
    def description(self) -> str:
        return f"as {self.target.user} on {self.target.host}"

    @asynccontextmanager
    async def run(
        self, command: str, folder: Path, report: CommandReport, masks: PathMasks = NO_MASKS
    ) -> AsyncIterator[None]:
        async with await self._connect() as connection:
            try:
                channel, _ = await connection.create_session(
                    lambda: _ReportingSession(report), "exec sh", encoding=None
                )
            except asyncssh.Error as error:
                raise CommandStartError(f"{self.target.host} refused a session: {error.reason}") from None
            text = build_script(
                command,
                self.target.folder.removeprefix("~/"),
                self.settings.variables,
                megabytes=self.settings.max_megabytes,
                file_bytes=self.settings.max_disk_megabytes * MEGABYTE,
            )
            channel.write(text)
            try:
                yield
            finally:
                with suppress(OSError, asyncssh.Error, TimeoutError):
                    channel.write_eof()
                    async with asyncio.timeout(GRACE_SECONDS):
                        await channel.wait_closed()

    async def _connect(self) -> asyncssh.SSHClientConnection:
        """Connect with the configured keys alone. The bot's own ssh config, known hosts and agent are not used."""
        target = self.target
        try:
            host_key = asyncssh.import_public_key(target.host_key)
        except asyncssh.KeyImportError:
            raise CommandStartError('ssh.host_key is no public key; write it as in "ssh-ed25519 AAAA…"') from None
        try:
            key = asyncssh.read_private_key(
                self.key_file, target.passphrase.get_secret_value() if target.passphrase else None
            )
        except (OSError, ValueError) as error:
            raise CommandStartError(f"ssh.key_file can't be read: {getattr(error, 'strerror', error)}") from None
        try:
            return await asyncssh.connect(
                target.host,
                target.port,
                config=None,
                username=target.user,
                client_keys=[key],
                known_hosts=([host_key], [], []),
                agent_path=None,
                preferred_auth="publickey",
                connect_timeout=CONNECT_SECONDS,
                keepalive_interval=15,
            )
        except asyncssh.HostKeyNotVerifiable:
            raise CommandStartError(f"the host key of {target.host} is not the one in ssh.host_key") from None
        except (OSError, asyncssh.Error) as error:
            raise CommandStartError(f"{target.host} can't be reached: {str(error) or 'it did not answer'}") from None
