"""Projects, the scratch folder, and the tools that work in them."""

import io

import pytest
from PIL import Image

from bot.config.base import StartError
from tests.support.config import check_folders
from tests.support.fakes.model import Use
from tests.support.real.bot import model_config
from tests.support.sample_files import image
from tests.support.waiting import until

ALLOW = [{"action": "allow"}]


@pytest.fixture
def site(project):
    (project / "AGENTS.md").write_text("Use tabs.")
    (project / "app.txt").write_bytes(b"one\r\ntwo\r\nthree\r\n")
    return {"projects": {"site": {"path": project, "users": ["slack:UANA"]}}, "places": {"*": {"project": "site"}}}


async def test_a_member_works_in_the_project_and_nobody_else(start, slack, model, use, site, project):
    (project / "shot.png").write_bytes(image())
    app = await start(**site)
    calls = Use("list_files"), Use("search_files", text="TWO"), Use("read_file", path="app.txt", line=2)
    assert await use(app, *calls) == [
        f"AGENTS.md (9 bytes)\napp.txt (17 bytes)\nshot.png ({len(image()):,} bytes)",
        "app.txt:2: two",
        "two\nthree",
    ]
    assert "Use tabs." in model.heard[-1].system and not {"shell", "create_project"} & set(model.heard[-1].tools)
    await use(app, Use("read_file", path="shot.png"), Use("share_file", path="app.txt"))
    assert len(model.heard[-1].pictures) == len(slack.shared()) == 1

    refused = await use(app, Use("read_file", path="app.txt"), Use("python", code="1", files=["app.txt"]), user="UBEN")
    assert all("Ben may not work in the project site" in each for each in refused)
    assert "Use tabs." not in model.heard[-1].system and "read_file" not in model.heard[-1].tools


async def test_a_prompt_shows_the_diff_and_is_put_again_if_the_file_has_changed(start, slack, use, site, project):
    app = await start(**site)
    await use(
        app,
        Use("edit_file", path="app.txt", old="two\nthree", new="2\n3"),
        Use("write_file", path="app.txt", content="x\n"),
    )
    assert "```diff\n@@ line 1 @@\n one\n-two\n-three\n+2\n+3\n```" in slack.prompt().text
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert (project / "app.txt").read_bytes() == b"one\r\n2\r\n3\r\n" and "-one\n-2\n-3\n+x" in slack.prompt().text

    (project / "app.txt").write_text("a colleague's work\n")
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert "so I ask again" in slack.prompt().text and "-a colleague's work" in slack.prompt().text
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert (project / "app.txt").read_text() == "x\n"


async def test_an_approver_outside_the_place_sees_the_call_and_nothing_of_the_file(start, slack, use, site):
    app = await start(**site, rules=[{"action": "ask", "approvers": ["slack:UBEN"]}])
    await use(app, Use("edit_file", path="app.txt", old="two", new="2"), channel="DUANA")
    [copy] = slack.dms("UBEN")
    assert "old = two" in copy.text and "three" not in copy.text and " three" in slack.dms("UANA")[0].text


async def test_a_diff_says_when_the_line_ends_change(start, slack, use, site):
    await use(await start(**site), Use("write_file", path="app.txt", content="one\n2\nthree\n"))
    assert "the file becomes UTF-8, LF, and was UTF-8, CRLF" in slack.prompt().text


async def test_a_call_that_can_not_work_fails_with_no_prompt(start, slack, use, site, project, tmp_path):
    (project / "old.txt").write_bytes("café".encode("cp1252"))
    (project / "thrice.txt").write_text("e e e")
    (project / "AGENTS.md").unlink()
    (project / "AGENTS.md").symlink_to(tmp_path / "threadhand.db")
    app = await start(**site, rules=[{"tools": ["read_file"], "arguments": {"path": "app.txt"}, "action": "deny"}])
    results = await use(
        app,
        Use("edit_file", path="thrice.txt", old="e", new="E"),
        Use("edit_file", path="old.txt", old="caf", new="tea"),
        Use("write_file", path="../escape", content="x"),
        Use("read_file", path="/work/x/../app.txt"),
        Use("read_file", path="AGENTS.md"),
    )
    causes = ("3 times", "not UTF-8", "out of the folder", "rules do not allow", "out of the folder")
    assert all(cause in result for cause, result in zip(causes, results, strict=True)) and not slack.prompt()


async def test_a_scratch_folder_has_its_own_attachments_for_as_long_as_their_message_stands(start, slack, use):
    app = await start(rules=ALLOW)
    files = [slack.file("sales.csv", "a;1\r\né;2\r\n".encode("cp1252")), slack.file("sales.csv", b"other")]
    code = "print(sum(int(row.split(';')[1]) for row in files['sales.csv'].split()))"
    total, listed = await use(app, Use("python", code=code, files=["sales.csv"]), Use("list_files"), files=files)
    thread = use.thread
    assert total == "3\n" and listed.count("sales.csv") == 2
    assert await use(app, Use("list_files")) == ["It is empty."]
    await slack.delete(thread)
    assert await use(app, Use("list_files"), thread=thread) == ["It is empty."]


async def test_a_project_is_made_only_by_name_and_with_approval(start, slack, model, use, database_url, tmp_path):
    app = await start(**model_config(model, tools=["*", "create_project"]), rules=ALLOW, database=database_url)
    await use(app, Use("create_project", name="notes"), Use("write_file", path="a/b.txt", content="hi"))
    assert "for Ana alone" in slack.prompt().text
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert (tmp_path / "projects/notes/a/b.txt").read_text() == "hi"

    for user, told in (("UBEN", "There is no project notes"), ("UANA", "now works in the project `notes`")):
        thread = await slack.mention("!project notes", user=user)
        await app.idle()
        assert told in slack.finals()[-1]
    assert await use(app, Use("read_file", path="a/b.txt"), thread=thread) == ["hi"]


async def test_what_was_approved_for_one_folder_is_asked_again_in_another(start, slack, use, site):
    app = await start(projects=site["projects"])
    await use(app, Use("write_file", path="a", content="1"))
    thread = use.thread
    await slack.click(slack.prompt(), "Approve for this session")
    await until(lambda: "Done." in slack.finals())
    assert await use(app, Use("write_file", path="a", content="2"), thread=thread)
    await slack.say("!project site", thread=thread)
    await use(app, Use("write_file", path="a", content="3"), thread=thread)
    assert "in the project site" in slack.prompt().text


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"projects": {"a": {"path": "."}}}, "holds the data folder"),
        ({"projects": {"a": {"path": "site"}, "b": {"path": "site/in"}}}, "holds the project b"),
        ({"projects": {"a": {"path": "site"}}, "skills": {"paths": ["site/in"]}}, "holds the skills"),
        ({"shell": {"read_only": [".."]}}, "shell.read_only: .* holds the data folder"),
        ({"shell": {"read_only": ["secret.key"]}}, "the bot's own data"),
        ({"projects": {"a": {"path": "gone"}}}, "is not a folder"),
    ],
)
async def test_a_folder_that_would_lay_the_bot_open_is_refused(configured, project, sections, cause):
    (project / "in").mkdir()
    with pytest.raises(StartError, match=cause):
        check_folders(configured(**sections))


async def test_python_has_limits_and_no_way_to_the_system(start, use, project, monkeypatch):
    monkeypatch.setattr(
        "bot.features.project_tools.monty_child.TIMEOUT_SECONDS", -4
    )  # The child is then ended after six seconds.
    (project / "secret").write_text("hunter2")
    app = await start()
    codes = {
        "2 ** 100": "1267650600228229401496703205376",
        "print('so far')\n1 / 0": "so far",
        f"open('{project}/secret').read()": "Error",
        "import subprocess": "ModuleNotFoundError",
        "x = 'a' * 10**10": "MemoryError",
        "def f(:": "Error",
        "while True: print('x' * 100000)": "took over 6 s",
    }
    for code, told in codes.items():
        [result] = await use(app, Use("python", code=code))
        assert told in result and "hunter2" not in result


async def test_a_chart_is_posted_as_a_picture(start, slack, use):
    app = await start()
    chart = {"kind": "bar", "title": "Cost in $ and $\\bad{", "x": ["Jan", "Feb"]}
    results = await use(
        app, Use("chart", **chart, series={"eu": [1, None], "us": [2, 3]}), Use("chart", **chart, series={"eu": [1]})
    )
    assert "x has 2 values, and eu has 1" in results[1]
    [(name, content, _)] = slack.shared()
    assert name == "cost-in-and-bad.png" and Image.open(io.BytesIO(content)).size == (1200, 675)


async def test_skills_are_listed_in_brief_and_loaded_on_demand(start, model, use, tmp_path):
    written = {
        "release/SKILL.md": "---\r\nname: release\r\ndescription: Use when: cutting a release\r\n---\r\nTag it.",
        "release/references/steps.md": "Step one.",
        "folded/SKILL.md": "---\nname: folded\ndescription: >\n  Two\n  lines.\nmetadata:\n  a: b\n---\nBody.",
        "broken/SKILL.md": "No front matter.",
    }
    for name, text in written.items():
        (file := tmp_path / "skills" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode("utf-8-sig"))
    app = await start()
    files = ("", "references/steps.md", "../folded/SKILL.md")
    body, steps, outside = await use(app, *(Use("load_skill", name="release", file=each) for each in files))
    [listing] = [
        t["function"]["description"] for t in model.heard[0].body["tools"] if t["function"]["name"] == "load_skill"
    ]
    assert listing.splitlines()[1:] == ["- folded: Two lines.", "- release: Use when: cutting a release"]
    assert body.startswith("Tag it.") and "references/steps.md" in body and steps == "Step one." and "Error" in outside
