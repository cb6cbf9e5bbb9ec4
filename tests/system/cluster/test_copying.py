import signal

import pytest

from storage.schema import tables
from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import until

pytestmark = pytest.mark.unmigrated


async def test_a_sqlite_installation_goes_on_in_postgresql_with_its_open_prompt(bot, slack, model, url, sql, settled):
    config = model_config(model) | {"slack": slack_config(slack), "mcp": bot.ledger}
    bot.configure(**config)
    await bot.start()
    model.answers(Say("Noted."), Say(Use("ledger__append", entry="pay Ben")), Say("Paid."))
    thread = await slack.mention("the code word is heron")
    await bot.settled()
    await slack.mention("pay Ben", thread=thread)
    prompt = await until(slack.prompt)
    await bot.settled()
    assert "set `database`" in (await bot.run("copy-sqlite")).stderr
    bot.configure(**config, database=url)
    assert "stop it first" in (await bot.run("copy-sqlite")).stderr
    await bot.end(signal.SIGKILL)

    counting = " UNION ALL ".join(f"SELECT '{name}', count(*) FROM {name}" for name in tables.metadata.tables)
    counts = bot.query(counting)
    assert "Copied. Sessions: 1." in (await bot.run("copy-sqlite")).stdout
    assert sorted(sql(counting)) == sorted(counts)
    assert "no SQLite database" in (await bot.run("copy-sqlite")).stderr

    await bot.start()
    await slack.redeliver(thread)
    await slack.click(prompt, "Approve")
    await settled()
    assert bot.entries == ["pay Ben"] and slack.finals()[-1] == "Paid." and len(model.heard) == 3
    assert "heron" in model.heard[-1].said


async def test_a_postgresql_that_was_used_is_only_replaced_when_asked(bot, url, sql):
    await bot.run("chat")
    assert (await bot.run("login")).returncode == 0
    bot.configure(database=url)
    for _ in range(2):
        await bot.run("login")
    assert "--replace" in (await bot.run("copy-sqlite")).stderr
    schema = (await bot.run("copy-sqlite", "--replace")).stdout.split()[-1].rstrip(".")
    assert [sql(f"SELECT count(*) FROM {each}.logins") for each in ("public", schema)] == [[(1,)], [(2,)]]
