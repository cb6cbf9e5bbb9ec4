"""A client for the part of GitHub's REST API that pull requests need."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import aiohttp
from pydantic import BaseModel, TypeAdapter, ValidationError

from agent.net.page_fetcher import MAX_BYTES, read_up_to
from agent.net.proxies import ProxyError, http_session
from agent.projects.git_settings import GitHubSettings
from agent.tools.base import ToolError
from agent.util.durations import format_duration
from agent.util.formatting import one_line
from agent.util.secret_redactor import SecretRedactor

T = TypeVar("T")
Item = TypeVar("Item")
TIMEOUT_SECONDS = 15
PAGE_SIZE = 100
MAX_PAGES = 10


class GitHubNoAnswerError(ToolError):
    """GitHub gave no usable answer. A write may have been made all the same."""


class GitHubForbiddenError(ToolError):
    """The token may not make this request. GitHub also answers "not found" in that case."""


@dataclass
class CommitChecks:
    """The results of a commit's CI checks."""

    outcomes: list[tuple[str, str]] = field(default_factory=list)
    """Each check's name and outcome."""
    unread: dict[str, str] = field(default_factory=dict)
    """Each kind of check that GitHub refused to list, with its refusal."""
    from_actions: bool = False
    """Whether the runs of GitHub Actions stand in for the check runs."""


class PullRequestHead(BaseModel):
    """The latest commit of a pull request."""

    sha: str


class PullRequest(BaseModel):
    """A pull request, as GitHub's API returns it."""

    number: int
    html_url: str
    state: str
    head: PullRequestHead
    draft: bool = False
    merged_at: str | None = None
    mergeable: bool | None = None

    @property
    def status(self) -> str:
        """The pull request's state, in words that fit after "is"."""
        if self.merged_at:
            return "merged"
        if self.draft and self.state == "open":
            return "a draft"
        return self.state


class _CheckRun(BaseModel):
    name: str
    conclusion: str | None = None


class _CheckRuns(BaseModel):
    check_runs: list[_CheckRun]


class _WorkflowRun(BaseModel):
    id: int = 0
    workflow_id: int = 0
    event: str = ""
    name: str | None = None
    conclusion: str | None = None


class _WorkflowRuns(BaseModel):
    workflow_runs: list[_WorkflowRun]


class _Status(BaseModel):
    context: str
    state: str


class _Statuses(BaseModel):
    statuses: list[_Status]


class _User(BaseModel):
    login: str


class _Review(BaseModel):
    user: _User | None
    state: str


class _ErrorBody(BaseModel):
    message: str = ""
    errors: list["_ErrorBody | str"] = []

    def __str__(self) -> str:
        return " ".join(filter(None, [self.message, *map(str, self.errors)]))


@dataclass(frozen=True)
class GitHubClient:
    """Reads and opens the pull requests of one repository. Every failure is a `ToolError`."""

    settings: GitHubSettings

    async def get_pull(self, number: int) -> PullRequest:
        return await self._request(PullRequest, f"pulls/{number}")

    async def find_pull(self, branch: str) -> PullRequest | None:
        """Return the branch's latest pull request, open or not."""
        head = f"{self.settings.repository.partition('/')[0]}:{branch}"
        return next(iter(await self._request(list[PullRequest], "pulls", {"head": head, "state": "all"})), None)

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        return await self._request(
            PullRequest, "pulls", body={"head": branch, "base": base, "title": title, "body": body}
        )

    async def get_checks(self, commit: str) -> CommitChecks:
        """Return a commit's check runs and statuses, as far as the token can read them."""
        found = CommitChecks()
        # A fine-grained token can't have the permission Checks, but it can read the runs of GitHub Actions.
        if not await self._collect(found, "check runs", self._check_runs(commit)):
            found.from_actions = await self._collect(found, "Actions runs", self._workflow_runs(commit))
        await self._collect(found, "commit statuses", self._statuses(commit))
        return found

    async def _collect(self, found: CommitChecks, kind: str, reading: Awaitable[list[tuple[str, str]]]) -> bool:
        """Add one kind of check to `found`, and return whether the token could read that kind."""
        try:
            found.outcomes += await reading
        except GitHubForbiddenError as refusal:
            found.unread[kind] = str(refusal)
        return kind not in found.unread

    async def _check_runs(self, commit: str) -> list[tuple[str, str]]:
        runs = await self._get_all_pages(_CheckRuns, f"commits/{commit}/check-runs", lambda page: page.check_runs)
        return [(run.name, run.conclusion or "pending") for run in runs]

    async def _statuses(self, commit: str) -> list[tuple[str, str]]:
        statuses = await self._get_all_pages(_Statuses, f"commits/{commit}/status", lambda page: page.statuses)
        return [(status.context, status.state) for status in statuses]

    async def _workflow_runs(self, commit: str) -> list[tuple[str, str]]:
        """Return the latest run of each workflow for each kind of event, since that run replaces the earlier runs."""
        runs = await self._get_all_pages(
            _WorkflowRuns, "actions/runs", lambda page: page.workflow_runs, head_sha=commit
        )
        latest = {(run.workflow_id or run.name, run.event): run for run in sorted(runs, key=lambda run: run.id)}
        return [(run.name or "workflow", run.conclusion or "pending") for run in latest.values()]

    async def _get_all_pages(
        self, response_type: type[T], path: str, items_of: Callable[[T], list[Item]], **query: str
    ) -> list[Item]:
        """Return the items of a paged list, from up to `MAX_PAGES` pages."""
        found: list[Item] = []
        for number in range(1, MAX_PAGES + 1):
            items = items_of(
                await self._request(response_type, path, query | {"per_page": str(PAGE_SIZE), "page": str(number)})
            )
            found += items
            if len(items) < PAGE_SIZE:
                break
        return found

    async def get_reviews(self, number: int) -> dict[str, str]:
        """Return the state of each reviewer's latest review. A comment does not replace an earlier review."""
        states: dict[str, str] = {}
        for review in await self._get_all_pages(list[_Review], f"pulls/{number}/reviews", list):
            if not review.user or review.state == "PENDING":
                continue
            if review.state != "COMMENTED" or review.user.login not in states:
                states[review.user.login] = review.state
        return states

    async def _request(
        self, response_type: type[T], path: str, query: Mapping[str, str] | None = None, body: Any = None
    ) -> T:
        token = self.settings.token.get_secret_value()
        url = f"{self.settings.api_url}/repos/{self.settings.repository}/{path}"
        method = "POST" if body else "GET"
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
        headers |= {"User-Agent": "threadhand", "X-GitHub-Api-Version": "2022-11-28"}
        try:
            async with (
                http_session(url, headers=headers, timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as http,
                http.request(method, url, params=query, json=body, allow_redirects=False) as response,
            ):
                status = response.status
                data, _ = await read_up_to(response, MAX_BYTES)
        except TimeoutError:
            raise GitHubNoAnswerError(f"GitHub did not answer within {format_duration(TIMEOUT_SECONDS)}.") from None
        except ProxyError as error:
            raise ToolError(f"GitHub can't be reached: {error}.") from None
        except aiohttp.ClientError:
            raise GitHubNoAnswerError("GitHub can't be reached, or the connection was lost.") from None
        data = data.replace(token.encode(), b"[secret]")
        try:
            if status < 300:
                return TypeAdapter(response_type).validate_json(data)
            cause = one_line(SecretRedactor([token])(str(_ErrorBody.model_validate_json(data))), 300)
        except ValidationError:
            cause = "what it sent is not what its API sends"
        message = f"GitHub answered with status {status}: {cause.removesuffix('.')}."
        if status in (403, 404):
            raise GitHubForbiddenError(message)
        if 300 <= status < 500:
            raise ToolError(message)
        raise GitHubNoAnswerError(message)
