"""A project's git remote, and the bot's local mirror of it, whose objects all of the project's worktrees borrow."""

import asyncio
import base64
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from agent.net.proxies import ProxyError, proxy_for
from agent.projects.git_settings import is_local_remote
from agent.projects.settings import ProjectSettings
from agent.sandbox.git import GitClient, GitError, lock_repository
from agent.tools.base import CutOff, ToolError
from agent.util.formatting import one_line
from agent.util.secret_redactor import SecretRedactor

MIRROR_FOLDER = "upstream"
"""The name of the mirror, in the folder of the project's worktrees."""
# upload-pack is the only git command that is designed to run in an untrusted repository, whoever owns it.
_UPLOAD_PACK = "--upload-pack=git -c 'safe.directory=*' upload-pack"
_ACCESS_DENIED = re.compile(r"returned error: 40[134]|could not read Username|Permission .*denied")


@dataclass(frozen=True)
class GitRemote:
    """Where a project's commits are fetched from and pushed to: its configured remote, or else its own folder.

    The remote is never read from the repository's own config, because a tool may once have written that.
    """

    settings: ProjectSettings
    home: Path
    """The folder of the project's worktrees."""

    @property
    def source(self) -> str:
        """The URL or the path that git is given."""
        return self.settings.remote or str(self.settings.path / ".git")

    async def default_branch(self) -> str:
        """Return the name of the default branch, or `HEAD` if the remote's HEAD is on no branch."""
        output = await self._read_remote("ls-remote", "--symref", ref="HEAD")
        if not output:
            raise ToolError("The repository's default branch has no commit.")
        match = re.match(r"ref: refs/heads/(\S+)\tHEAD", output)
        return match[1] if match else "HEAD"

    async def resolve_ref(self, ref: str) -> str:
        """Return the commit that a ref of the remote points to, or "" if there is no such ref."""
        rows = (row.partition("\t") for row in (await self._read_remote("ls-remote", ref=ref)).split("\n"))
        return next((commit for commit, _, name in rows if name == ref), "")

    async def fetch(self, ref: str) -> str:
        """Fetch a ref into the mirror, and return its commit."""
        git = GitClient(self.home / MIRROR_FOLDER)
        local_ref = f"refs/{hashlib.sha256(ref.encode()).hexdigest()[:16]}"
        async with lock_repository(git.directory):
            await git.create()
            await self._read_remote("fetch", "--quiet", "--no-tags", "--update-shallow", ref=f"+{ref}:{local_ref}")
            return await git("rev-parse", "--verify", f"{local_ref}^{{commit}}")

    async def push(self, directory: Path, commit: str, branch: str) -> None:
        """Push a commit of the repository in `directory`, never by force.

        Pushing the same commit again changes nothing.
        """
        try:
            await self._git(directory)("push", "--porcelain", "--", self.source, f"{commit}:refs/heads/{branch}")
        except GitError as error:
            if "\t[rejected]" in error.output:
                raise ToolError(f"Nothing was pushed: the remote's {branch} has commits from elsewhere.") from None
            if refused := re.search(r"\t\[remote rejected\] (.*)", error.output):
                raise ToolError(f"Nothing was pushed {one_line(refused[1], 200)}: {error}") from None
            if _ACCESS_DENIED.search(str(error)):
                raise ToolError(f"Nothing was pushed: {error}") from None
            raise CutOff(str(error).removesuffix(".")) from None

    async def _read_remote(self, *command: str, ref: str) -> str:
        if not self.settings.remote:
            await asyncio.to_thread(_check_self_contained, self.settings.path / ".git")
        # Without --strict, upload-pack also tries similar paths, which have not been checked.
        upload_pack = _UPLOAD_PACK if self.settings.remote else f"{_UPLOAD_PACK} --strict"
        local = [upload_pack] if is_local_remote(self.source) else []
        return await self._git(self.home / MIRROR_FOLDER)(*command, *local, "--", self.source, ref)

    def _git(self, directory: Path) -> GitClient:
        """Return a git client for a repository, with the proxy and the GitHub token for reaching the remote."""
        config = self._proxy_config()
        if not (github := self.settings.github):
            return GitClient(directory, config)
        token = github.token.get_secret_value()
        basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        config[f"http.{github.site}/.extraHeader"] = f"Authorization: Basic {basic}"
        return GitClient(directory, config, SecretRedactor([token, basic]))

    def _proxy_config(self) -> dict[str, str]:
        """Return git's proxy setting.

        git gets none of the proxy variables, so that NO_PROXY means the same for git as for GitHub's API.
        """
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


def _check_self_contained(git_dir: Path) -> None:
    """Refuse a .git folder that points elsewhere, since it could pass off any repository on this machine as its own."""
    pointers = [git_dir / "commondir", git_dir / "objects/info/alternates"]
    found = [path for path in pointers if os.path.lexists(path)]
    paths = [git_dir, git_dir / "HEAD", git_dir / "packed-refs", git_dir / "objects", git_dir / "refs"]
    paths += [*git_dir.glob("objects/*"), *git_dir.glob("objects/*/*"), *git_dir.glob("refs/**/*")]
    found = found or [path for path in paths if path.is_symlink()]
    if found:
        culprit = one_line(str(found[0].relative_to(git_dir.parent)), 100)
        raise ToolError(
            f"The repository leads elsewhere through {culprit}, which is not followed. "
            "An operator can give the project a remote, or set worktrees = false."
        )
