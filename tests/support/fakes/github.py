"""A GitHub Enterprise Server with one private repository: its REST API, and real git over HTTP."""

import asyncio
import base64
import subprocess
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.fakes.serving import serving
from tests.support.real.git import ENV, branches, git

TOKEN = "github_pat_0123456789abcdef"
REPOSITORY = "acme/shop"


def refusal(status, message, *errors):
    return web.json_response({"message": message, "errors": [{"message": each} for each in errors]}, status=status)


class FakeGitHub:
    def __init__(self, remote):
        self.remote = remote
        self.pulls, self.check_runs, self.statuses, self.reviews, self.violations = [], [], [], [], []
        self.workflow_runs = []
        self.may_push = True
        self.unreadable = set()
        """The last segments of the paths for which the token has no permission."""
        self.instead = {}
        """For "push", "create" or "read": what becomes of the answer, once the request has had its effect."""

    @property
    def settings(self):
        return {"repository": REPOSITORY, "token": TOKEN, "api_url": f"{self.url}/api/v3"}

    @asynccontextmanager
    async def running(self):
        api = f"/api/v3/repos/{REPOSITORY}"
        routes = [
            web.get(f"{api}/pulls", self._api(self._list)),
            web.post(f"{api}/pulls", self._api(self._create)),
            web.get(rf"{api}/pulls/{{number:\d+}}", self._api(self._get)),
            web.get(rf"{api}/pulls/{{number:\d+}}/reviews", self._api(self._reviews)),
            web.get(f"{api}/commits/{{sha}}/{{kind:check-runs|status}}", self._api(self._checks)),
            web.get(f"{api}/actions/runs", self._api(self._workflow_runs)),
            web.route("*", f"/{REPOSITORY}.git/{{path:.*}}", self._git),
            web.route("*", "/{path:.*}", self._api(self._unknown)),
        ]
        async with serving(routes) as self.url:
            yield self

    def _api(self, handler):
        async def handle(request):
            wanted = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
            if any(request.headers.get(name) != value for name, value in wanted.items()):
                return self._violation(400, f"{request.path} lacks a header")
            if request.headers.get("Authorization") != f"Bearer {TOKEN}":
                return refusal(401, "Bad credentials")
            if request.path.rpartition("/")[2] in self.unreadable:
                return refusal(403, "Resource not accessible by personal access token")
            return await self._answer("read" if request.method == "GET" else "create", await handler(request))

        return handle

    async def _answer(self, kind, response):
        return await self.instead.pop(kind)() if kind in self.instead else response

    def _violation(self, status, cause):
        self.violations.append(cause)
        return refusal(status, "Validation Failed", cause)

    async def _unknown(self, request):
        return self._violation(404, f"{request.method} {request.path} is not found")

    def _shown(self, pull):
        head = {"ref": pull["head"], "sha": git(self.remote, "rev-parse", pull["head"])}
        link = f"{self.url}/{REPOSITORY}/pull/{pull['number']}"
        return {"draft": False, "merged_at": None} | pull | {"html_url": link, "head": head}

    async def _list(self, request):
        owner, _, branch = request.query["head"].partition(":")
        if owner != REPOSITORY.partition("/")[0]:
            return self._violation(422, "head is ignored unless it is OWNER:BRANCH")
        state = request.query.get("state", "open")
        found = [each for each in self.pulls[::-1] if each["head"] == branch and state in ("all", each["state"])]
        return web.json_response([{k: v for k, v in self._shown(each).items() if k != "mergeable"} for each in found])

    async def _create(self, request):
        asked = await request.json()
        if asked.keys() != {"title", "body", "head", "base"} or not 0 < len(asked["title"]) <= 256:
            return self._violation(422, f"{asked} is no pull request")
        if asked["head"] not in branches(self.remote) or asked["base"] != "main":
            return self._violation(422, "head or base is invalid")
        if any(each["head"] == asked["head"] and each["state"] == "open" for each in self.pulls):
            return self._violation(422, f"A pull request already exists for {asked['head']}.")
        self.pulls.append(asked | {"number": len(self.pulls) + 1, "state": "open"})
        git(self.remote, "update-ref", f"refs/pull/{len(self.pulls)}/head", asked["head"])
        return web.json_response(self._shown(self.pulls[-1]), status=201)

    async def _get(self, request):
        return web.json_response({"mergeable": None} | self._shown(self.pulls[int(request.match_info["number"]) - 1]))

    async def _reviews(self, request):
        return web.json_response(_page(request, self.reviews))

    async def _checks(self, request):
        if request.match_info["sha"] not in (self._shown(each)["head"]["sha"] for each in self.pulls):
            return self._violation(422, "no pull request is at that commit")
        if request.match_info["kind"] == "status":
            return web.json_response({"state": "pending", "statuses": _page(request, self.statuses)})
        return web.json_response({"total_count": len(self.check_runs), "check_runs": _page(request, self.check_runs)})

    async def _workflow_runs(self, request):
        if request.query.get("head_sha") not in (self._shown(each)["head"]["sha"] for each in self.pulls):
            return self._violation(422, "without a pull request's head_sha, the runs of other commits are listed")
        newest_first = self.workflow_runs[::-1]
        return web.json_response({"total_count": len(newest_first), "workflow_runs": _page(request, newest_first)})

    async def _git(self, request):
        basic = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if request.headers.get("Authorization") != f"Basic {basic}":
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="GitHub"'})
        if "git-receive-pack" in request.path_qs and not self.may_push:
            return web.Response(status=403, text="Write access to repository not granted.")
        env = ENV | {"GIT_PROJECT_ROOT": str(self.remote), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "hand"}
        env |= {"PATH_INFO": f"/{request.match_info['path']}", "QUERY_STRING": request.query_string}
        env |= {"REQUEST_METHOD": request.method, "CONTENT_TYPE": request.content_type}
        env |= {"GIT_PROTOCOL": request.headers.get("Git-Protocol", "")}
        options = {"env": env, "input": await request.read(), "capture_output": True}
        done = await asyncio.to_thread(subprocess.run, ["git", "http-backend"], **options)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        response = web.Response(body=body, status=int(headers.pop("Status", "200")[:3]), headers=headers)
        return await self._answer("push" if request.path.endswith("/git-receive-pack") else "", response)


def _page(request, items):
    size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
    return items[(page - 1) * size : page * size]
