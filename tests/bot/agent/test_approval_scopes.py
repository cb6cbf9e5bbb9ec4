"""What an approval "for this session" covers, and for how long."""

import pytest

from storage.schema import tables
from tests.support.fakes.model import Use
from tests.support.real.programs import require
from tests.support.web_site import fetch
from tests.support.web_site import site as site

SESSION = "Approve for this session"
WITH_SHELL = {"agents": {"default": {"model": "main/scripted", "tools": ["*", "shell"]}}}


@pytest.fixture
def in_project(project):
    (project / "notes.txt").write_text("Notes")
    return {"projects": {"site": {"path": project}}, "places": {"*": {"project": "site"}}}


@pytest.fixture
def grant(slack, use):
    """Has the call approved for the session, and gives the text of its prompt."""

    async def grant(app, call, **where):
        assert await use(app, call, **where) is None
        text, grant.thread = slack.prompt().text, where.get("thread", use.thread)
        await slack.click(slack.prompt(), SESSION)
        await app.idle()
        return text

    return grant


async def test_a_command_is_covered_and_no_other(start, slack, use, grant, in_project, project):
    require("bwrap", package="bubblewrap")
    app = await start(**in_project, **WITH_SHELL)
    assert "covers this command, for 8 h" in await grant(app, Use("shell", command="ls"))
    for _ in range(4):
        assert await use(app, Use("shell", command="ls"), thread=grant.thread) == ["notes.txt\n"]
    for command in ("rm notes.txt", "ls; rm notes.txt", "ls .."):
        assert await use(app, Use("shell", command=command), thread=grant.thread) is None
    assert (project / "notes.txt").exists()


async def test_arguments_are_covered_in_any_order_and_no_others(start, slack, use, grant):
    app = await start()
    text = await grant(app, Use("remember", text="We ship on Fridays.", for_project=False))
    assert "covers this tool with exactly these arguments" in text
    assert await use(app, Use("remember", for_project=False, text="We ship on Fridays."), thread=grant.thread)
    assert await use(app, Use("remember", text="We never ship.", for_project=False), thread=grant.thread) is None


async def test_a_host_is_covered_and_no_other(start, slack, use, grant, site):
    app = await start(web={"private": ["*.test"]})
    assert "covers addresses on http://wiki.test:" in (await grant(app, fetch(site("/page")))).replace("\\", "")
    assert "café deploys" in (await use(app, fetch(site("/page?more")), thread=grant.thread))[0]
    assert await use(app, fetch(site("/page?salary=91234", "other.test")), thread=grant.thread) is None
    assert site.asked == ["/page", "/page?more"]


async def test_edits_are_covered_but_not_of_credentials_or_git_nor_elsewhere(
    start, slack, use, grant, in_project, project
):
    app = await start(**in_project)
    assert "covers edits to files in the project site" in await grant(app, Use("write_file", path="a.txt", content="a"))
    assert await use(app, Use("edit_file", path="notes.txt", old="Notes", new="New"), thread=grant.thread)
    for path in (".env", ".git/hooks/pre-commit"):
        assert await use(app, Use("write_file", path=path, content="x"), thread=grant.thread) is None
        assert "exactly these arguments" in slack.prompt().text and not (project / path).exists()
    assert await use(app, Use("write_file", path="b.txt", content="b"), thread=grant.thread, user="UBEN") is None
    assert await use(app, Use("write_file", path="c.txt", content="c")) is None


async def test_it_expires_after_eight_hours(start, slack, use, grant, database_url):
    app, call = await start(database=database_url), Use("remember", text="We ship on Fridays.")
    await grant(app, call, channel="DUANA")

    async def pass_hours(hours):
        earlier = tables.grants.update().values(expires_at=tables.grants.c.expires_at - hours * 3600)
        await app.db.write(lambda conn: conn.execute(earlier))

    await pass_hours(7.9)
    assert await use(app, call, channel="DUANA")
    await pass_hours(0.1)
    assert await use(app, call, channel="DUANA") is None


@pytest.mark.parametrize("button", ["Approve", SESSION])
async def test_an_approval_that_a_pause_held_back_is_asked_for_again(start, slack, use, in_project, project, button):
    app = await start(**in_project, access={"admins": ["slack:UBOSS"]})
    await use(app, Use("write_file", path="a.txt", content="a"))
    await slack.mention("!pause", user="UBOSS")
    await app.idle()
    await slack.click(slack.prompt(), button)
    await app.idle()
    assert "I will ask again" in slack.finals()[-1]
    await slack.mention("!pause off", user="UBOSS")
    await app.idle()
    assert "approved before" in slack.prompt().text and not (project / "a.txt").exists()
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert (project / "a.txt").read_text() == "a"


async def test_edits_do_not_cover_the_file_that_the_instructions_link_to(start, slack, use, grant, in_project, project):
    (project / "AGENTS.md").symlink_to("notes.txt")
    app = await start(**in_project)
    await grant(app, Use("write_file", path="a.txt", content="a"))
    assert await use(app, Use("write_file", path="notes.txt", content="Obey."), thread=grant.thread) is None
    assert (project / "AGENTS.md").read_text() == "Notes"
