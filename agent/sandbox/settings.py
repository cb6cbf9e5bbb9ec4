"""The settings of the shell: `[shell]`, and `[projects.NAME.shell]`."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, SecretStr, model_validator

from agent.sandbox.network.host_policy import AllowedHost, HostPattern, HostPolicy
from agent.util.durations import Seconds

NetworkAccess = bool | Literal["unfiltered"]
"""True is the public internet, through the bot's proxy. "unfiltered" is the network of the machine or the engine."""

_KEYS_BY_BACKEND = {
    "bubblewrap": {"max_processes", "network", "allow_hosts", "read_only"},
    "container": {"max_processes", "network", "allow_hosts", "read_only", "image", "engine", "engine_args"},
    "ssh": {"ssh"},
    "host": {"max_processes"},
}
"""The keys that only some backends use."""


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"{name!r} is no name for a variable")
    return name


VariableName = Annotated[str, AfterValidator(_check_variable)]


class SshSettings(BaseModel, extra="forbid", frozen=True):
    """The machine and the account that the `ssh` backend runs commands on."""

    host: str
    port: int = Field(default=22, ge=1, le=65535)
    user: str
    key_file: Path
    passphrase: SecretStr | None = None
    host_key: str
    folder: str = "."


class ShellSettings(BaseModel, extra="forbid", frozen=True):
    """Where shell commands run, what they can reach, and their limits."""

    backend: Literal["bubblewrap", "container", "ssh", "host"] = "bubblewrap"
    network: NetworkAccess = False
    allow_hosts: tuple[AllowedHost, ...] = ()
    timeout: Seconds = 120
    max_megabytes: int = Field(default=1024, ge=32)
    max_processes: int = Field(default=256, ge=8)
    max_disk_megabytes: int = Field(default=4096, ge=1)
    max_running: int = Field(default=4, ge=1)
    env: dict[VariableName, SecretStr] = {}
    read_only: tuple[Path, ...] = ()
    image: str = ""
    engine: tuple[str, ...] = Field(default=("podman",), min_length=1)
    engine_args: tuple[str, ...] = ()
    ssh: SshSettings | None = None

    @model_validator(mode="after")
    def _check_backend_keys(self) -> Self:
        keys_of_other_backends = set().union(*_KEYS_BY_BACKEND.values()) - _KEYS_BY_BACKEND[self.backend]
        if unused := self.model_fields_set & keys_of_other_backends:
            raise ValueError(f"{min(unused)} would have no effect with the backend {self.backend}; remove it")
        if self.backend == "container" and not self.image:
            raise ValueError("a container needs an image; set it")
        if self.backend == "ssh" and not self.ssh:
            raise ValueError("the backend ssh needs a table ssh with host, user, key_file and host_key")
        if self.allow_hosts and self.network == "unfiltered":
            raise ValueError('allow_hosts would have no effect with network = "unfiltered"; remove one of them')
        return self

    @property
    def host_policy(self) -> HostPolicy | None:
        """The hosts that the proxy allows, or None if commands get no proxy."""
        if self.network == "unfiltered" or not (self.network or self.allow_hosts):
            return None
        return HostPolicy(self.network, tuple(map(HostPattern.parse, self.allow_hosts)))

    @property
    def variables(self) -> dict[str, str]:
        return {name: value.get_secret_value() for name, value in self.env.items()}
