import pytest

from tests.agent.rig import Rig, chat_model


@pytest.fixture
async def rig(db, model):
    async with chat_model(model) as client:
        rig = Rig(db, client)
        yield rig
        await rig.crash()
