"""GitHub's REST API, as far as a pull request needs it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import aiohttp
from pydantic import BaseModel, TypeAdapter, ValidationError

from agent.declared.scrubbing import Scrubber
from agent.duration import spoken
from agent.tools.contract import ToolError
from agent.web.fetching import MAX_BYTES, read_up_to
from agent.web.proxies import ProxyError, http_session
from agent.wording import one_line
from agent.worktrees.settings import GitHubSettings

T = TypeVar("T")
Item = TypeVar("Item")
SECONDS = 15
PAGE = 100
MOST_PAGES = 10


class NoAnswer(ToolError):
    """A write may have been made all the same."""


class Forbidden(ToolError):
    """The token may not do this. GitHub also says "not found" for that."""


@dataclass
class Checks:
    outcomes: list[tuple[str, str]] = field(default_factory=list)
    """Each check's name and outcome."""
    unread: dict[str, str] = field(default_factory=dict)
    """Each kind of check that GitHub refused to list, with its refusal."""
    from_actions: bool = False
    """Whether the runs of GitHub Actions stand in for the check runs."""


class Head(BaseModel):
    sha: str


class Pull(BaseModel):
    number: int
    html_url: str
    state: str
    head: Head
    draft: bool = False
    merged_at: str | None = None
    mergeable: bool | None = None

    @property
    def standing(self) -> str:
        return "merged" if self.merged_at else "a draft" if self.draft and self.state == "open" else self.state


class _Check(BaseModel):
    name: str
    conclusion: str | None = None


class _Checks(BaseModel):
    check_runs: list[_Check]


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


class _Complaint(BaseModel):
    message: str = ""
    errors: list["_Complaint | str"] = []

    def __str__(self) -> str:
        return " ".join(filter(None, [self.message, *map(str, self.errors)]))


@dataclass(frozen=True)
class GitHub:
    settings: GitHubSettings

    async def pull(self, number: int) -> Pull:
        return await self._ask(Pull, f"pulls/{number}")

    async def pull_of(self, branch: str) -> Pull | None:
        """The latest, open or not."""
        head = f"{self.settings.repository.partition('/')[0]}:{branch}"
        return next(iter(await self._ask(list[Pull], "pulls", {"head": head, "state": "all"})), None)

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        return await self._ask(Pull, "pulls", body={"head": branch, "base": base, "title": title, "body": body})

    async def checks(self, commit: str) -> Checks:
        """A commit's check runs and statuses, as far as the token can read them."""
        found = Checks()
        # A fine-grained token can't have the permission Checks, but it can read the runs of GitHub Actions.
        if not await self._collect(found, "check runs", self._check_runs(commit)):
            found.from_actions = await self._collect(found, "Actions runs", self._workflow_runs(commit))
        await self._collect(found, "commit statuses", self._statuses(commit))
        return found

    async def _collect(self, found: Checks, kind: str, reading: Awaitable[list[tuple[str, str]]]) -> bool:
        try:
            found.outcomes += await reading
        except Forbidden as refusal:
            found.unread[kind] = str(refusal)
        return kind not in found.unread

    async def _check_runs(self, commit: str) -> list[tuple[str, str]]:
        runs = await self._all(_Checks, f"commits/{commit}/check-runs", lambda page: page.check_runs)
        return [(each.name, each.conclusion or "pending") for each in runs]

    async def _statuses(self, commit: str) -> list[tuple[str, str]]:
        statuses = await self._all(_Statuses, f"commits/{commit}/status", lambda page: page.statuses)
        return [(each.context, each.state) for each in statuses]

    async def _workflow_runs(self, commit: str) -> list[tuple[str, str]]:
        """Only the latest run of each workflow for each kind of event, since that run replaces the earlier runs."""
        runs = await self._all(_WorkflowRuns, "actions/runs", lambda page: page.workflow_runs, head_sha=commit)
        latest = {(each.workflow_id or each.name, each.event): each for each in sorted(runs, key=lambda run: run.id)}
        return [(each.name or "workflow", each.conclusion or "pending") for each in latest.values()]

    async def _all(self, shape: type[T], path: str, items_of: Callable[[T], list[Item]], **query: str) -> list[Item]:
        """The items of a paged list."""
        found: list[Item] = []
        for number in range(1, MOST_PAGES + 1):
            items = items_of(await self._ask(shape, path, query | {"per_page": str(PAGE), "page": str(number)}))
            found += items
            if len(items) < PAGE:
                break
        return found

    async def verdicts(self, number: int) -> dict[str, str]:
        """Each reviewer's latest. A comment leaves an earlier verdict standing."""
        found: dict[str, str] = {}
        for each in await self._all(list[_Review], f"pulls/{number}/reviews", list):
            if each.user and each.state != "PENDING" and (each.state != "COMMENTED" or each.user.login not in found):
                found[each.user.login] = each.state
        return found

    async def _ask(self, shape: type[T], path: str, query: Mapping[str, str] | None = None, body: Any = None) -> T:
        settings, token = self.settings, self.settings.token.get_secret_value()
        url, method = f"{settings.api_url}/repos/{settings.repository}/{path}", "POST" if body else "GET"
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
        headers |= {"User-Agent": "threadhand", "X-GitHub-Api-Version": "2022-11-28"}
        try:
            async with (
                http_session(url, headers=headers, timeout=aiohttp.ClientTimeout(SECONDS)) as http,
                http.request(method, url, params=query, json=body, allow_redirects=False) as response,
            ):
                status, (data, _) = response.status, await read_up_to(response, MAX_BYTES)
        except TimeoutError:
            raise NoAnswer(f"GitHub did not answer within {spoken(SECONDS)}.") from None
        except ProxyError as error:
            raise ToolError(f"GitHub can't be reached: {error}.") from None
        except aiohttp.ClientError:
            raise NoAnswer("GitHub can't be reached, or the connection was lost.") from None
        data = data.replace(token.encode(), b"[secret]")
        try:
            if status < 300:
                return TypeAdapter(shape).validate_json(data)
            cause = one_line(Scrubber([token])(str(_Complaint.model_validate_json(data))), 300)
        except ValidationError:
            cause = "what it sent is not what its API sends"
        fault = Forbidden if status in (403, 404) else ToolError if 300 <= status < 500 else NoAnswer
        raise fault(f"GitHub answered with status {status}: {cause.removesuffix('.')}.")
