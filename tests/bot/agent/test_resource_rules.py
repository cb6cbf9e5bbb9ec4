"""Rules on paths and URLs hold for the file or the address, whichever tool reaches for it."""

import json
import os

import pytest

from agent.matching.credential_files import is_credential_file
from tests.support.fakes.model import Use
from tests.support.web_site import fetch
from tests.support.web_site import site as site

SECRET = "hunter2-91234"
WAYS = [
    Use("read_file", path="secrets/key.txt"),
    Use("read_file", path="link.txt"),
    Use("read_file", path="folder-link/key.txt"),
    Use("read_file", path="hard-link.txt"),
    Use("read_file", path="/work/docs/../secrets/key.txt"),
    Use("share_file", path="link.txt"),
    Use("python", code="print(files)", files=["docs/a.txt", "link.txt"]),
    Use("edit_file", path="secrets/key.txt", old="token", new="key"),
    Use("write_file", path="secrets/key.txt", content=""),
]


@pytest.fixture
def in_project(project):
    for folder in ("secrets", "docs"):
        (project / folder).mkdir()
    (project / "secrets/key.txt").write_text(f"token {SECRET}")
    (project / "docs/a.txt").write_text("no token here")
    for name, target in (("link.txt", "secrets/key.txt"), ("AGENTS.md", "secrets/key.txt"), ("folder-link", "secrets")):
        (project / name).symlink_to(target)
    os.link(project / "secrets/key.txt", project / "hard-link.txt")
    return {"projects": {"site": {"path": project}}, "places": {"*": {"project": "site"}}}


def leaked(slack, model):
    shown = [post.text for post in slack.posts()] + [content.decode() for _, content, _ in slack.shared()]
    return SECRET in json.dumps([shown, [heard.body for heard in model.heard]])


@pytest.mark.parametrize(
    "glob", ["secrets/*", "secrets", "./secrets/", "/work/secrets/key.txt", "**/secrets/*", "SECRETS/*"]
)
@pytest.mark.parametrize("tools", [["*"], ["read_file"]])
async def test_a_denied_file_is_given_out_by_no_tool(start, slack, model, use, in_project, glob, tools):
    app = await start(**in_project, rules=[{"tools": tools, "arguments": {"path": glob}, "action": "deny"}])
    *refusals, found, listed = await use(app, *WAYS, Use("search_files", text="token"), Use("list_files"))
    assert all("rules do not allow" in each for each in refusals), refusals
    assert found.startswith("docs/a.txt:1: no token here\n[Not searched: 2 of the files")
    assert "key.txt" not in listed and "docs/a.txt" in listed and not leaked(slack, model)


async def test_what_an_allow_list_leaves_out_is_not_searched(start, slack, model, use, in_project):
    rules = [{"tools": ["read_file"], "arguments": {"path": "docs/*"}, "action": "allow"}]
    app = await start(**in_project, rules=[*rules, {"tools": ["read_file"], "action": "deny"}])
    found, refused = await use(app, Use("search_files", text="token"), WAYS[5])
    assert found.startswith("docs/a.txt:1:") and "rules do not allow" in refused and not leaked(slack, model)


async def test_a_rule_that_asks_is_put_to_its_approvers_through_a_link_too(
    start, slack, model, use, in_project, project
):
    rule = {"tools": ["read_file"], "arguments": {"path": "secrets/*"}, "action": "ask", "approvers": ["slack:UBOSS"]}
    app = await start(**in_project, rules=[rule])
    assert await use(app, WAYS[6]) is None
    assert "secrets/key.txt" in slack.prompt().text
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert not leaked(slack, model)
    await slack.click(slack.prompt(), "Approve", user="UBOSS")
    await app.idle()
    assert SECRET in model.heard[-1].last


async def test_an_approval_does_not_follow_a_link_that_has_changed(start, slack, model, use, in_project, project):
    (project / ".env").write_text("MODE=test")
    (project / "now").symlink_to(".env")
    app = await start(**in_project, rules=[{"arguments": {"path": "secrets/*"}, "action": "ask"}])
    await use(app, Use("read_file", path="now"))
    (project / "now").unlink()
    (project / "now").symlink_to("secrets/key.txt")
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert "secrets/key.txt" in slack.prompt().text and not leaked(slack, model)


@pytest.mark.parametrize("rules", [[], [{"action": "allow"}], [{"arguments": {"path": "*"}, "action": "allow"}]])
async def test_a_file_of_credentials_needs_an_approval(start, slack, model, use, project, rules):
    (project / ".env").write_text(f"TOKEN={SECRET}")
    (project / "settings").symlink_to(".env")
    app = await start(projects={"site": {"path": project}}, places={"*": {"project": "site"}}, rules=rules)
    assert "Not searched: 1" in (await use(app, Use("search_files", text="TOKEN")))[0]
    for call in (
        Use("share_file", path=".env"),
        Use("python", code="print(files)", files=[".env"]),
        Use("edit_file", path=".env", old="TOKEN", new="KEY"),
        Use("read_file", path="settings"),
    ):
        assert await use(app, call) is None
        assert "usually holds credentials" in slack.prompt(use.thread).text and not leaked(slack, model)
    await slack.click(slack.prompt(use.thread), "Approve")
    await app.idle()
    assert model.heard[-1].last == f"TOKEN={SECRET}"


async def test_a_rule_that_names_a_file_of_credentials_opens_it(start, use, project):
    (project / "test.env").write_text("MODE=test")
    rules = [{"tools": ["read_file"], "arguments": {"path": "test.env"}, "action": "allow"}]
    app = await start(projects={"site": {"path": project}}, places={"*": {"project": "site"}}, rules=rules)
    assert await use(app, Use("read_file", path="test.env")) == ["MODE=test"]


def test_credentials_are_told_from_their_examples_and_from_installed_packages():
    secret = (".env", "api/.ENV.local", "prod.env", "tls/site.key", "id_ed25519", "home/.aws/config", "a.tfstate")
    harmless = (".env.example", "id_rsa.pub", "src/credentials.py", "environment.md", ".venv/lib/certifi/cacert.pem")
    assert all(map(is_credential_file, secret)) and not any(map(is_credential_file, harmless))


@pytest.mark.parametrize("action", ["deny", "ask"])
@pytest.mark.parametrize("tools", [["*"], ["web_fetch"]])
async def test_every_hop_of_a_fetch_is_checked(start, use, site, action, tools):
    rules = [{"tools": tools, "arguments": {"url": site("/page*", "other.test")}, "action": action}]
    app = await start(web={"private": ["*.test"]}, rules=rules)
    for target in (site("/page", "other.test"), site("/%70age", "OTHER.test"), site("/page", "other.test.")):
        short = site(f"/to?url={site('/to?url=' + target)}")
        [result] = await use(app, fetch(short), text=short)
        assert (
            result.startswith("Error: It redirects.") and ("do not allow" if action == "deny" else "approval") in result
        )
    assert not any(each.startswith("/page") for each in site.asked)


@pytest.mark.parametrize("folder", [".", "secrets"])
async def test_a_knowledge_folder_in_a_project_keeps_to_its_rules(
    start, slack, model, use, in_project, project, folder
):
    (project / "secrets/pay.md").write_text(f"# Pay\n\nThe pay is {SECRET}")
    rules = [{"users": ["slack:UBEN"], "arguments": {"path": "secrets/*"}, "action": "deny"}]
    (project / "AGENTS.md").unlink()
    app = await start(**in_project, knowledge={"docs": {"path": project / folder}}, rules=rules)
    search = Use("search_docs", question="pay", keywords="pay")
    assert SECRET in (await use(app, search))[0]
    model.heard.clear()
    [found] = await use(app, search, user="UBEN", thread=use.thread)
    assert "left out" in found and not leaked(slack, model)
