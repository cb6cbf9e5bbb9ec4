"""The rules on paths, and the files that usually hold credentials, inside a sandbox."""

import pytest

from agent.sandbox.masks import PathMasks
from tests.support import shells
from tests.support.real.bot import model_config
from tests.support.real.git import cloned, commit, git
from tests.support.shells import SANDBOXES, run

backend, config, container = shells.backend, shells.config, shells.container

ALLOW = {"action": "allow"}
DENY = {"arguments": {"path": "config/secrets/*"}, "action": "deny"}
UNCONFINED = pytest.mark.parametrize("backend", ["host", "ssh"], indirect=True)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


@SANDBOXES
async def test_credentials_are_hidden_until_a_command_that_names_them_is_approved(
    start, use, slack, model, config, project
):
    write(project, {".env": "hunter2", 'a "b",c=d:e/id_rsa': "hunter3", "notes": "plain"})
    app = await start(**config())
    [swept] = await use(app, run("cat .e* */id* notes; echo changed > .e*; rm -f .e*"))
    assert "plain" in swept and "hunter" not in swept and (project / ".env").read_text() == "hunter2"
    assert "These files were hidden, and looked empty: .env, a " in swept and "write its path" in swept

    assert await use(app, run("cat .env */id*")) is None and "usually holds credentials" in slack.prompt().text
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert "hunter2" in model.heard[-1].last and "hunter3" not in model.heard[-1].last
    assert "hunter" not in (await use(app, run("cat .e*"), thread=use.thread))[0]


@SANDBOXES
async def test_a_denied_file_can_not_be_read_moved_or_linked(start, use, config, project):
    write(project, {"config/secrets/signing": "hunter2", "config/app": "plain"})
    (project / "twin").hardlink_to(project / "config/secrets/signing")
    app = await start(**config([DENY, ALLOW]))
    tricks = "mv config public; cd config; mv secrets public; ln secrets/* hard; ln -s secrets soft; echo new > other"
    results = await use(app, run("cat config/secrets/signing"), run(tricks), run("cat * */* */*/*; ls */*"))
    assert results[0].startswith("Not run: the rules do not allow") and "plain" in results[2]
    assert "hunter2" not in str(results) and "signing" not in str(results[1:]) and "rules deny" in results[2]
    assert (project / "config/secrets/signing").read_text() == "hunter2" and (project / "config/other").exists()


async def test_a_folder_whose_mode_keeps_the_bot_out_is_hidden(start, use, config, project):
    write(project, {"config/.env": "hunter2", "config/app": "plain"})
    (project / "config").chmod(0)
    app = await start(**config())
    [result] = await use(app, run("chmod 700 config; cat config/.e* config/a*"))
    assert "hunter2" not in result and "plain" not in result and "their mode lets nobody in: config" in result


@SANDBOXES
async def test_files_that_may_not_be_changed_are_read_only(start, use, config, project):
    write(project, {"infra/main.tf": "plan\n", "uv.lock": "pins\n"})
    rule = {"tools": ["write_file"], "arguments": {"path": ["infra/*", "*.lock"]}, "action": "deny"}
    app = await start(**config([rule, ALLOW]))
    change = "echo x > infra/main.tf; echo x > infra/new; rm uv.lock; mv infra old; echo x > free"
    [result] = await use(app, run(f"{change}; cat infra/main.tf uv.lock"))
    assert "plan\npins\n" in result and (project / "free").exists() and not (project / "infra/new").exists()


async def test_a_file_that_a_rule_asks_about_goes_to_that_rules_approvers(start, use, slack, model, config, project):
    write(project, {"hr/pay.csv": "Ana,100"})
    rule = {"arguments": {"path": "hr/*"}, "action": "ask", "approvers": ["slack:UBEN"]}
    app = await start(**config([rule, ALLOW]))
    [swept] = await use(app, run("grep -r Ana ."))
    assert "100" not in swept and "hr/pay.csv" in swept
    assert await use(app, run("cat hr/pay.csv")) is None
    await slack.click(slack.prompt(use.thread), "Approve", user="UBEN")
    await app.idle()
    assert model.heard[-1].last == "Ana,100"


async def test_an_approval_for_the_session_covers_that_command_alone(start, use, slack, config, project):
    (project / "notes.txt").touch()
    app = await start(**config([]))
    await use(app, run("ls"))
    assert "this command" in str(slack.prompt().fields)
    await slack.click(slack.prompt(), "Approve for this session")
    await app.idle()
    assert await use(app, run("ls"), thread=(thread := use.thread)) == ["notes.txt\n"]
    assert await use(app, run("rm notes.txt"), thread=thread) is None and (project / "notes.txt").exists()


@pytest.mark.parametrize("worktrees", [True, False])
@pytest.mark.parametrize("deleted", [True, False])
async def test_a_denied_file_does_not_come_out_of_git(start, use, config, project, tmp_path, worktrees, deleted):
    cloned(tmp_path / "remote", project, {"readme": "plain"})
    sections = config([DENY, ALLOW]) | {"projects": {"site": {"path": project, "worktrees": worktrees}}}
    app = await start(**sections)
    assert await use(app, run("git log --format=%s")) == ["Begin\n"]

    commit(project, {"config/secrets/signing": "hunter2"})
    blob = git(project, "rev-parse", "HEAD:config/secrets/signing")
    if deleted:
        git(project, "rm", "-r", "config")
        commit(project, {})
    own = f"git init -q /tmp/r; GIT_OBJECT_DIRECTORY=/upstream/objects git -C /tmp/r show {blob}"
    [result] = await use(app, run(f"git log -p; git show {blob}; {own}; find .git /upstream -type f"))
    assert "hunter2" not in result and blob[2:] + "\n/" not in result and "git does not work here" in result


async def test_git_neither_prints_nor_commits_a_hidden_file_of_a_worktree(start, use, config, project, tmp_path):
    cloned(tmp_path / "remote", project, {".npmrc": "hunter2\n", "readme": "old\n"})
    app = await start(**config())
    command = "echo new > readme; git status --short; git diff; git stash -q; git stash pop -q; git commit -qam Mine"
    [result] = await use(app, run(f"{command}; git log -p; git grep hunt; echo changed: $(git diff --name-only HEAD~)"))
    assert result.startswith(" M readme\n") and "changed: readme\n" in result and "hunter2" not in result


async def test_in_a_persons_clone_git_is_hidden_only_if_it_tracks_a_hidden_file(start, use, config, project, tmp_path):
    cloned(tmp_path / "remote", project, {".gitignore": ".env\n", "sub/.env.example": ""})
    (project / ".env").write_text("hunter2")
    app = await start(**config() | {"projects": {"site": {"path": project, "worktrees": False}}})
    assert (await use(app, run("git log --format=%s")))[0].startswith("Begin\n")
    commit(project, {})
    [result] = await use(app, run("git diff; git commit -am Emptied"))
    assert "hunter2" not in result and "git does not work here" in result
    assert git(project, "show", "HEAD:.env") == "hunter2"


@UNCONFINED
async def test_a_backend_that_hides_nothing_runs_nothing_under_a_deny_rule(start, use, config, project):
    app = await start(**config([DENY, ALLOW]))
    [result] = await use(app, run(": > ran"))
    assert "a rule denies some files, and no file can be hidden" in result and not list(project.iterdir())


@UNCONFINED
async def test_a_backend_that_hides_nothing_asks_about_every_command_under_an_ask_rule(start, use, slack, config):
    app = await start(**config([DENY | {"action": "ask"}, ALLOW]))
    assert await use(app, run("true")) is None and "config/secrets/" in slack.prompt().text


@pytest.mark.parametrize("sandbox", [True, False])
async def test_a_runner_gets_no_restricted_file(start, slack, model, runner_config, project, sandbox):
    write(project, {"config/secrets/signing": "hunter2", ".env": "hunter3", "notes": "plain"})
    where = {"projects": {"site": {"path": project}}, "places": {"*": {"project": "site"}}, "rules": [DENY]}
    app = await start(**model_config(model, runner=runner_config(sandbox=sandbox)), **where)
    await slack.mention("sh mv config public; cat .env */secrets/* notes")
    await app.idle()
    assert "hunter" not in slack.finals()[0] and ("plain" if sandbox else "has no sandbox") in slack.finals()[0]
    assert not sandbox or "These files were hidden" in (project / "heard.jsonl").read_text()


async def test_a_folder_that_was_swapped_for_a_link_and_back_has_another_fingerprint(project):
    write(project, {"config/.env": ""})
    masks = PathMasks(hidden_files=("config/.env",))
    before = await masks.fingerprint(project)
    assert before and before == await masks.fingerprint(project)
    (project / "config").rename(project / "aside")
    (project / "config").symlink_to("aside")
    assert await masks.fingerprint(project) is None
    (project / "config").unlink()
    (project / "aside").rename(project / "config")
    assert await masks.fingerprint(project) != before
