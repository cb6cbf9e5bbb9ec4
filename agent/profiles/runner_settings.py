"""The settings of a runner: `[agents.NAME.runner]`."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, SecretStr, model_validator

from agent.sandbox.network.host_policy import AllowedHost, HostPattern, HostPolicy, find_servers
from agent.sandbox.settings import NetworkAccess
from agent.util.durations import Seconds


class RunnerSettings(BaseModel, extra="forbid", frozen=True):
    """The outside program that answers for an agent, its sandbox, and its limits."""

    command: str = Field(min_length=1)
    args: tuple[str, ...] = ()
    env: dict[str, SecretStr] = {}
    sandbox: bool = True
    network: NetworkAccess = True
    allow_hosts: tuple[AllowedHost, ...] = ()
    read_only: tuple[Path, ...] = ()
    mode: str | None = None
    commands: tuple[str, ...] = ("compact", "init")
    timeout: Seconds = 3600
    start_timeout: Seconds = 60
    idle_timeout: Seconds = 600
    max_processes: int = Field(default=8, ge=1)
    max_megabytes: int = Field(default=4096, ge=32)
    max_disk_megabytes: int = Field(default=4096, ge=1)

    @model_validator(mode="after")
    def _check_network_keys(self) -> Self:
        if not self.sandbox and (self.allow_hosts or not self.network):
            raise ValueError("only a sandbox limits the network; remove sandbox = false, or network and allow_hosts")
        if self.allow_hosts and self.network == "unfiltered":
            raise ValueError('allow_hosts would have no effect with network = "unfiltered"; remove one of them')
        return self

    @property
    def host_policy(self) -> HostPolicy | None:
        """The hosts that the proxy allows, including any server that `args` or `env` names. None with no proxy."""
        if not self.sandbox or self.network == "unfiltered" or not (self.network or self.allow_hosts):
            return None
        named = (*self.args, *self.variables.values()) if self.network else ()
        return HostPolicy(self.network, tuple(map(HostPattern.parse, self.allow_hosts)), find_servers(named))

    @property
    def variables(self) -> dict[str, str]:
        return {name: value.get_secret_value() for name, value in self.env.items()}

    @property
    def label(self) -> str:
        """The program's name, for messages and the log."""
        return Path(self.command).name
