"""Hooks, at each stage of a turn."""

import asyncio

import pytest
from structlog.testing import capture_logs

from bot.app.extensions import LoadedExtensions
from bot.extending import (
    AfterModel,
    AfterTool,
    BeforeModel,
    BeforeTool,
    Compaction,
    MessageIn,
    TurnEnd,
    Veto,
    hook,
    tool,
)
from tests.support.fakes.model import Say, Use
from tests.support.waiting import until

STAGES = (MessageIn, BeforeModel, AfterModel, BeforeTool, AfterTool, TurnEnd, Compaction)


@pytest.fixture
def hooked(start, monkeypatch):
    async def hooked(function, stages, tools=(), timeout=0.2, **sections):
        def at(stage):
            async def guard(event: stage):
                return await function(event)

            return hook(timeout=timeout)(guard)

        monkeypatch.setattr(
            "bot.app.extensions.load_extensions", lambda _: LoadedExtensions(list(tools), list(map(at, stages)))
        )
        return await start(**{"rules": [{"action": "allow"}]} | sections)

    return hooked


async def hang(_):
    await asyncio.Future()


async def crash(_):
    raise RuntimeError("a bug")


async def test_each_stage_is_told_in_order_and_some_revise_their_text(hooked, slack, model, use):
    told = []

    async def mark(event):
        told.append(type(event))
        return None if isinstance(event, BeforeTool) else f"{event.text} <{type(event).__name__}>"

    app = await hooked(mark, STAGES)
    [result] = await use(app, Use("current_time"))
    await until(lambda: TurnEnd in told)
    assert told == [MessageIn, BeforeModel, AfterModel, BeforeTool, AfterTool, BeforeModel, AfterModel, TurnEnd]
    heard = model.heard[-1]
    assert (
        result.endswith("<AfterTool>")
        and heard.said == "Ana: go <MessageIn>"
        and heard.system.count("<BeforeModel>") == 1
    )
    assert slack.finals()[-1] == "Done."

    thread = use.thread
    await use(app, Use("current_time"), thread=thread)
    await slack.say("!compact", thread=thread)
    await app.idle()
    await use(app, Use("current_time"), thread=thread)
    assert "<Compaction>" in model.heard[-1].said


async def refuse(_):
    return Veto("not on a Friday")


async def return_false(_):
    return False


@pytest.mark.parametrize(
    ("function", "cause"),
    [(refuse, "not on a Friday"), (hang, "timed out"), (crash, "RuntimeError"), (return_false, "neither")],
)
async def test_a_hook_before_a_tool_vetoes_and_fails_closed(hooked, use, tmp_path, function, cause):
    app = await hooked(function, [BeforeTool])
    calls = Use("remember", text="x"), Use("write_file", path="a", content="x"), Use("current_time")
    assert all(
        each.startswith("Not run: the hook guard vetoed it") and cause in each for each in await use(app, *calls)
    )
    assert not list(tmp_path.glob("scratch/*/a"))


@pytest.mark.parametrize("function", [hang, crash])
async def test_the_other_hooks_fail_open_with_a_warning(hooked, slack, use, function):
    stages = [each for each in STAGES if each not in (BeforeTool, Compaction)]
    app = await hooked(function, stages)
    with capture_logs() as logged:
        assert "UTC" in (await use(app, Use("current_time")))[0] and slack.finals()[-1] == "Done."
        await until(lambda: {each.get("stage") for each in logged} >= {each.__name__ for each in stages})


async def test_a_hook_is_asked_after_the_approval_so_that_it_has_the_last_word(hooked, slack, model, use):
    app = await hooked(refuse, [BeforeTool], rules=[])
    await use(app, Use("remember", text="x"))
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert "not on a Friday" in model.heard[-1].results[0]


async def test_a_tool_that_crashes_hangs_or_floods_gives_a_short_result(hooked, use):
    @tool(read_only=True, timeout=1)
    async def unruly(how: str) -> str:
        if how == "exit":
            raise SystemExit
        return await hang(None) if how == "hang" else "x" * 50_000_000 if how == "flood" else 7

    app = await hooked(None, [], [unruly])
    results = await use(app, *(Use("unruly", how=how) for how in ("exit", "hang", "flood", "number")))
    causes = ("SystemExit", "timed out", "characters left out", "TypeError")
    assert all(cause in result and len(result) < 31_000 for cause, result in zip(causes, results, strict=True))


async def test_an_approval_that_comes_while_a_hook_runs_does_not_starve_the_other_call(hooked, slack, model):
    told = []

    async def approve_meanwhile(event):
        told.append(event.tool)
        if len(told) == 1:
            await slack.click(await until(slack.prompt), "Approve")
            await until(lambda: not slack.prompt())

    model.answers(Say(Use("current_time"), Use("list_files")), Say("Done."))
    app = await hooked(approve_meanwhile, [BeforeTool], timeout=30, rules=[{"tools": ["list_files"], "action": "ask"}])
    await slack.mention("go")
    await app.idle()
    assert told == ["current_time", "current_time", "list_files"] and model.heard[-1].results[1] == "It is empty."
