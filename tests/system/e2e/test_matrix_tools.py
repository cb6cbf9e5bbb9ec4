"""Memory and diffs in encrypted rooms on a real Synapse."""

from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config
from tests.support.waiting import until

CALLS = {
    "keep": [Use("remember", text="Ana's salary is 91234.")],
    "look": [Use("recall", query="salary"), Use("search_history", query="salary")],
    "write": [Use("write_file", path="a.html", content="<b>@room</b>\n")],
}


async def test_a_dms_memory_stays_behind_when_a_third_person_joins(bot, team, synapse, model):
    def script(heard):
        return Say("Done.") if heard.messages[-1]["role"] == "tool" else Say(*CALLS[heard.last.split()[-1]])

    async def results(room, text):
        before = len(model.heard)
        await ana.mention(room, text)
        await until(lambda: len(model.heard) == before + 2)
        await bot.settled()
        return model.heard[-1].results[-2:]

    ana, ben, model.script = team.ana, team.ben, script
    await synapse.lift_limit(team.hand)
    bot.configure(**model_config(model), **team.config, rules=[{"tools": ["remember"], "action": "allow"}])
    await bot.start()
    dm, shared = await ana.open_room(direct=True), await ana.open_room(ben)
    await results(dm, "my salary is 91234: keep")
    assert all("91234" in each for each in await results(dm, "look"))

    await ana.client.room_invite(dm, ben.id)
    for room in (shared, dm):
        found = await results(room, "look")
        assert [each.splitlines()[0] for each in found] == ["No memory matches.", "No message matches."]
        assert "91234" not in str(found)
        assert "91234" not in model.heard[-1].system

    await ana.mention(shared, "write")
    prompt = await until(lambda: ana.prompt(shared))
    assert '<code class="language-diff">@@ line 1 @@\n+&lt;b&gt;' in prompt.content["formatted_body"]
