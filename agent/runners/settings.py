"""The settings of a runner."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, SecretStr, model_validator

from agent.duration import Seconds
from agent.sandbox.hosts import AllowedHost, HostPattern, HostPolicy, servers_in
from agent.sandbox.settings import Network


class RunnerSettings(BaseModel, extra="forbid", frozen=True):
    command: str = Field(min_length=1)
    args: tuple[str, ...] = ()
    env: dict[str, SecretStr] = {}
    sandbox: bool = True
    network: Network = True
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
    def _network_keys_have_effect(self) -> Self:
        if not self.sandbox and (self.allow_hosts or not self.network):
            raise ValueError("only a sandbox limits the network; remove sandbox = false, or network and allow_hosts")
        if self.allow_hosts and self.network == "unfiltered":
            raise ValueError('allow_hosts would have no effect with network = "unfiltered"; remove one of them')
        return self

    @property
    def hosts(self) -> HostPolicy | None:
        """What the proxy allows, which includes the model server that `args` or `env` names. None with no proxy."""
        if not self.sandbox or self.network == "unfiltered" or not (self.network or self.allow_hosts):
            return None
        named = (*self.args, *(each.get_secret_value() for each in self.env.values())) if self.network else ()
        return HostPolicy(self.network, tuple(map(HostPattern.parse, self.allow_hosts)), servers_in(named))

    @property
    def label(self) -> str:
        return Path(self.command).name
