"""The git keys of `[projects.NAME]`: the remote, the author of commits, and the repository on GitHub."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, SecretStr, field_validator
from yarl import URL

_SSH = re.compile(r"ssh://(\w[\w.-]*@)?[\w\[][^@\s/]*/\S+|(\w[\w.-]*@)?\w[\w.-]*:(?!:|//)\S+")
_HTTP = re.compile(r"https?://[^@\s/?#]+(/[^\s?#]*)?")


def is_local_remote(remote: str) -> bool:
    """Whether the remote is a path on this machine and not a URL, by the same test that git uses."""
    return ":" not in remote.partition("/")[0]


def is_repository(path: Path) -> bool:
    """Whether the folder is a git repository that has a branch, and keeps its history in its own .git folder."""
    git_dir = path / ".git"
    if git_dir.is_symlink():
        return False
    return os.path.isfile(git_dir / "packed-refs") or any(git_dir.glob("refs/heads/*"))  # noqa: PTH113


def _check_remote(remote: str) -> str:
    if not remote or not (is_local_remote(remote) or _SSH.fullmatch(remote) or _HTTP.fullmatch(remote)):
        raise ValueError('write it like "https://host/repo.git" with no password, "git@host:repo.git", or a path')
    return remote


def _check_author(author: str) -> str:
    if not re.fullmatch(r"\w[^<>\n\0]* <[^<>\s\0]+>", author):
        raise ValueError('write it like "Name <name@example.org>"')
    return author


RemoteAddress = Annotated[str, AfterValidator(_check_remote)]
CommitAuthor = Annotated[str, AfterValidator(_check_author)]


class GitHubSettings(BaseModel, extra="forbid", frozen=True):
    """The GitHub repository in which a project's pull requests are opened."""

    repository: str
    token: SecretStr
    api_url: str = "https://api.github.com"

    @field_validator("repository")
    @classmethod
    def _check_repository(cls, repository: str) -> str:
        if not re.fullmatch(r"[\w-]+/(?!\.\.?$)[\w.-]+", repository, re.ASCII):
            raise ValueError('write it like "OWNER/NAME"')
        return repository.removesuffix(".git")

    @field_validator("token")
    @classmethod
    def _check_token(cls, token: SecretStr) -> SecretStr:
        if not re.fullmatch(r"[!-~]+", token.get_secret_value().strip()):
            raise ValueError("it is empty, or has a character that no token has")
        return SecretStr(token.get_secret_value().strip())

    @field_validator("api_url")
    @classmethod
    def _check_api_url(cls, url: str) -> str:
        if not (_HTTP.fullmatch(url) and URL(url).host):
            raise ValueError('write it like "https://github.example.org/api/v3"')
        return url.rstrip("/")

    @property
    def site(self) -> str:
        """The origin that serves the git repositories. git sends the token to no other address."""
        api = URL(self.api_url)
        if api.path.strip("/"):  # An Enterprise Server has its API under a path. The others have it on its own host.
            return str(api.origin())
        return str(api.with_host((api.host or "").removeprefix("api.")).origin())
