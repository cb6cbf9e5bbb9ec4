"""What every channel must do, seen from a person's seat. A new channel adds a seat, and passes these."""

import asyncio
import re

import pytest

from tests.support.channel_seats import MatrixSeat, SlackSeat, TerminalSeat, WebSeat
from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)  # The first run installs Synapse.

SEATS = {
    "slack-socket": lambda fixture: SlackSeat(fixture("slack"), "socket"),
    "slack-http": lambda fixture: SlackSeat(fixture("slack"), "http"),
    "matrix": lambda fixture: MatrixSeat(fixture("synapse"), fixture("team")),
    "web": lambda _: WebSeat(),
    "terminal": lambda _: TerminalSeat(),
}


@pytest.fixture(params=SEATS)
def empty_seat(request):
    return SEATS[request.param](request.getfixturevalue)


@pytest.fixture
async def seat(empty_seat, bot, model):
    rules = [{"tools": ["current_time"], "action": "ask"}]
    async with empty_seat.connected(bot, model_config(model) | {"rules": rules}) as connected:
        yield connected


async def test_an_answer_streams_into_one_place_and_a_follow_up_has_the_history(seat, bot, model):
    seen = asyncio.Event()
    model.answers(Say("Grüße aus", seen, " 東京."), Say("Second answer."))
    await seat.say("naïve question")
    await until(lambda: "Grüße aus" in seat.screen)
    seen.set()
    await until(lambda: "Grüße aus 東京.\n" in seat.screen and "Working" not in seat.screen)
    await seat.say("and then?")
    await until(lambda: "Second answer." in seat.screen)
    await bot.settled()

    assert seat.screen.count("Grüße") == seat.screen.count("Second") == 1
    assert re.fullmatch(r"\w+: naïve question\n\w+: and then\?", model.heard[-1].said)
    assert len(model.heard) == 2


async def test_a_huge_code_block_arrives_whole_once_and_in_order(seat, model):
    lines = [f"line {number:04} 漢字 <a> & 'so on', to fill it up." for number in range(1400)]
    halves = ["\n".join(half) + "\n" for half in (lines[:900], lines[900:])]
    model.answers(Say("```text\n", halves[0], 0.8, halves[1], "```\n\nThe end."))
    await seat.say("print it")
    await until(lambda: "The end." in seat.screen and "Working" not in seat.screen)
    assert [line for line in seat.screen.splitlines() if line.startswith("line")] == lines


async def test_a_prompt_can_be_approved_or_denied_and_says_by_whom(seat, model):
    model.script = lambda heard: (
        Say(f"Result: {heard.last}") if heard.messages[-1]["role"] == "tool" else Say(Use("current_time"))
    )
    await seat.say("time?")
    await seat.decide(approve=True)
    await until(lambda: re.search(r"Result: \w+day", seat.screen) and "Approved by" in seat.screen)
    await seat.say("again?")
    await seat.decide(approve=False)
    await until(lambda: "Result: Not run. Denied by" in seat.screen and seat.screen.count("Denied by") == 2)


async def test_commands_steer_stop_and_start_afresh(seat, model):
    model.answers(Say("One", asyncio.Event()), Say("Two", asyncio.Event()), Say("Three."))
    await seat.say("count")
    await until(lambda: "One" in seat.screen)
    await seat.say("!now go on")
    await until(lambda: "Two" in seat.screen)
    await seat.say("!status")
    await until(lambda: "working;" in seat.screen)
    await seat.say("!stop")
    await until(lambda: "Stopped by" in seat.screen and not model.streaming)
    await seat.say("!new")
    await seat.say("!help all")
    await seat.say("afresh")
    await until(lambda: "Three." in seat.screen and "!queue TEXT" in seat.screen)
    assert len(model.heard[-1].messages) == 2


async def test_session_commands_and_a_question_work_the_same_everywhere(seat, model):
    def script(heard):
        if heard.messages[-1]["role"] == "tool":
            return Say(f"Chose {heard.last}")
        if "pick" in heard.last:
            return Say(Use("ask_user", question="Which one?", choices=["red", "blue"]))
        return Say(f"Answer {len(model.heard)} to {' '.join(re.findall(r': (.*)', heard.said))}.")

    model.script = script
    for text, shown in {
        "one": "Answer 1 to one.",
        "!retry": "Answer 2 to one.",
        "!fork": "in a copy",
        "two": "Answer 3 to one two.",
        "!undo": "I have forgotten",
        "!btw three": "Answer 4 to one three.",
        "!swicth 1": "Did you mean",
        "!switch 1": "now in session 1",
        "pick": "Which one?",
        "2": ": blue\n",
    }.items():
        await seat.say(text)
        await until(lambda shown=shown: shown in seat.screen)
    await until(lambda: "Chose" in seat.screen)
    assert re.fullmatch(r"\w+: one\n\w+: pick", model.heard[-1].said)
