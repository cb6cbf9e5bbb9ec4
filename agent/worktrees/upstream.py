"""Where a project's commits come from and go to, and the bot's own copy of them, which all its worktrees borrow."""

import asyncio
import base64
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from agent.declared.scrubbing import Scrubber
from agent.projects.settings import ProjectSettings
from agent.tools.contract import CutOff, ToolError
from agent.web.proxies import ProxyError, proxy_for
from agent.wording import one_line
from agent.worktrees.git import Git, GitFailed, locked
from agent.worktrees.settings import is_path

COPY = "upstream"
# Of all of git, upload-pack alone is made to be run in a repository that is not trusted, whoever owns that.
_UPLOAD_PACK = "--upload-pack=git -c 'safe.directory=*' upload-pack"
_NOT_LET_IN = re.compile(r"returned error: 40[134]|could not read Username|Permission .*denied")


def is_repository(path: Path) -> bool:
    """With a branch, and with its history in the folder itself."""
    own = path / ".git"
    return not own.is_symlink() and (os.path.isfile(own / "packed-refs") or any(own.glob("refs/heads/*")))  # noqa: PTH113


@dataclass(frozen=True)
class Upstream:
    """The repository's own config is never read for a remote: a tool may once have written it."""

    settings: ProjectSettings
    home: Path
    """The folder of the project's worktrees."""

    @property
    def source(self) -> str:
        return self.settings.remote or str(self.settings.path / ".git")

    async def default_branch(self) -> str:
        """`HEAD`, if that is on no branch."""
        if not (listed := await self._ask("ls-remote", "--symref", wanted="HEAD")):
            raise ToolError("The repository's default branch has no commit.")
        return named[1] if (named := re.match(r"ref: refs/heads/(\S+)\tHEAD", listed)) else "HEAD"

    async def commit_of(self, ref: str) -> str:
        """Empty if there is no such ref."""
        rows = (row.partition("\t") for row in (await self._ask("ls-remote", wanted=ref)).split("\n"))
        return next((commit for commit, _, name in rows if name == ref), "")

    async def fetch(self, ref: str) -> str:
        git, kept = Git(self.home / COPY), f"refs/{hashlib.sha256(ref.encode()).hexdigest()[:16]}"
        async with locked(git.directory):
            await git.create()
            await self._ask("fetch", "--quiet", "--no-tags", "--update-shallow", wanted=f"+{ref}:{kept}")
            return await git("rev-parse", "--verify", f"{kept}^{{commit}}")

    async def push(self, directory: Path, commit: str, branch: str) -> None:
        """Never by force. Sending the same commit again changes nothing."""
        try:
            await self._git(directory)("push", "--porcelain", "--", self.source, f"{commit}:refs/heads/{branch}")
        except GitFailed as error:
            if "\t[rejected]" in error.output:
                raise ToolError(f"Nothing was pushed: the remote's {branch} has commits from elsewhere.") from None
            if refused := re.search(r"\t\[remote rejected\] (.*)", error.output):
                raise ToolError(f"Nothing was pushed {one_line(refused[1], 200)}: {error}") from None
            if _NOT_LET_IN.search(str(error)):
                raise ToolError(f"Nothing was pushed: {error}") from None
            raise CutOff(str(error).removesuffix(".")) from None

    async def _ask(self, *command: str, wanted: str) -> str:
        if not self.settings.remote:
            await asyncio.to_thread(_must_be_whole, self.settings.path / ".git")
        # Unless it is strict, it also tries the names around the one that was checked.
        upload_pack = _UPLOAD_PACK if self.settings.remote else f"{_UPLOAD_PACK} --strict"
        local = [upload_pack] if is_path(self.source) else []
        return await self._git(self.home / COPY)(*command, *local, "--", self.source, wanted)

    def _git(self, directory: Path) -> Git:
        config = self._proxy_config()
        if not (github := self.settings.github):
            return Git(directory, config)
        token = github.token.get_secret_value()
        basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        config[f"http.{github.site}/.extraHeader"] = f"Authorization: Basic {basic}"
        return Git(directory, config, Scrubber([token, basic]))

    def _proxy_config(self) -> dict[str, str]:
        """git gets none of the proxy variables, so that NO_PROXY means the same for git as for GitHub's API."""
        try:
            proxy = proxy_for(self.source) if self.source.startswith(("http://", "https://")) else None
        except ProxyError as error:
            raise ToolError(f"The remote can't be reached: {error}.") from None
        if not proxy:
            return {}
        # git's default port is 1080 for every scheme, and only with socks5h does the proxy resolve the name.
        scheme = "socks5h" if proxy.scheme == "socks5" else proxy.scheme
        login = f"{proxy.raw_user}:{proxy.raw_password or ''}@" if proxy.raw_user else ""
        return {"http.proxy": f"{scheme}://{login}{proxy.host_subcomponent}:{proxy.port}"}


def _must_be_whole(own: Path) -> None:
    """Else it could pass off any other repository on this machine as its own."""
    pointers = [own / "commondir", own / "objects/info/alternates"]
    found = [each for each in pointers if os.path.lexists(each)]
    within = [own, own / "HEAD", own / "packed-refs", own / "objects", own / "refs"]
    within += [*own.glob("objects/*"), *own.glob("objects/*/*"), *own.glob("refs/**/*")]
    if found := found or [each for each in within if each.is_symlink()]:
        raise ToolError(
            f"The repository leads elsewhere through {one_line(str(found[0].relative_to(own.parent)), 100)}, which is "
            "not followed. An operator can give the project a remote, or set worktrees = false."
        )
