"""What the tests of deletion share: a secret to delete, and a way to script one turn."""

import json

import pytest

from tests.support.fakes.model import Say

KEY = "zq81xk42mw"
ALLOW = [{"action": "allow"}]


@pytest.fixture
def turn(site, model):
    """Sends a message for which the model gives these answers, one after another."""

    async def turn(text, *answers, **where):
        left = list(answers)

        def script(heard):
            if heard.is_task:
                return Say(f"About {KEY}." if KEY in json.dumps(heard.body) else "About something.")
            return left.pop(0) if left else Say("Done.")

        model.script = script
        return await site.say(text, **where)

    return turn
