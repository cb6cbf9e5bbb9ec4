"""For any history, budget and branch, a request fits its window and every call has its result."""

import asyncio
import json
import random
from dataclasses import replace

import sqlalchemy as sa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent.context import history
from agent.context.sizes import ContextWindow
from agent.context.utility_model import UtilityModel
from agent.llm.apis import chat_completions, responses
from agent.llm.apis.base import ProviderQuirks
from agent.llm.base import ModelAnswer, ModelError, ModelRequest, UsageTracker
from agent.tools.base import Tool
from agent.turn.draft import ReplyDraft
from agent.turn.model_call import call_model
from agent.turn.services import TurnServices
from agent.turn.steps import ModelAnswered, ModelStep, StepRecord, TurnContext
from storage.queries import calls, messages, sessions, turns
from storage.records import (
    BillingScope,
    CallState,
    Message,
    MessageRole,
    ProviderState,
    StoredFile,
    Thread,
    ToolCall,
    Turn,
)
from storage.schema.tables import metadata
from tests.support.fakes import responses as fake_responses
from tests.support.fakes.model import Heard, chat_violations, violations
from tests.support.turn_rig import ANA

TOOLS = [Tool(f"tool{n}", "Does a thing. " * 20, {"type": "object"}, True, None) for n in range(12)]
SERVICES = TurnServices(policy=None, agent_registry=None, budgets=None)


class InMemoryDatabase:
    def __init__(self):
        self.conn = sa.create_engine("sqlite://").connect()
        metadata.create_all(self.conn)

    async def write(self, fn, *arguments):
        return fn(self.conn, *arguments)


class RecordingModel:
    """A summary of its own names every message that it was given, so that it shows which branch it is of."""

    label, window = "recorder", None

    def __init__(self, rng, failure_rate):
        self.requests, self._rng, self._failure_rate = [], rng, failure_rate

    async def answer(self, request, _):
        self.requests.append(request)
        if request.purpose == "summary" and self._rng.random() < self._failure_rate:
            raise ModelError("Down.")
        names = " ".join(f"<m{number}>" for number in sorted(message_ids_in(request.history[-1].message.text)))
        return ModelAnswer(self.label, f"{names} " + "Lengthy. " * self._rng.choice([1, 5000]))


def message_ids_in(text):
    return {int(part.partition(">")[0]) for part in text.split("<m")[1:] if part.partition(">")[0].isdecimal()}


def random_text(rng):
    return rng.choice(["word ", "日本語", '"\\\n']) * rng.choice([1, 1, 5, 5, 40, 300, 6000])


def add_random_message(conn, rng, session, turn, parent, role):
    """A message under `parent`. Its text begins with its own id."""
    number = (conn.scalar(sa.text("SELECT max(id) FROM messages")) or 0) + 1
    excerpts = [random_text(rng) for _ in range(rng.choice([0, 0, 0, 1, 10]) * (role is not MessageRole.ASSISTANT))]
    files = tuple(
        StoredFile("a.txt", blob="b" * 64, transcript="t" * 64, excerpt=each, chars=len(each)) for each in excerpts
    )
    count = rng.choice([0, 1, 1, 3, 64]) * (role is MessageRole.ASSISTANT)
    replay = ProviderState("main", json.dumps({"message": {}, "pad": random_text(rng)})) if count else None
    author = None if role is MessageRole.ASSISTANT else ANA
    said = Message(
        0, role, author, f"<m{number}> {random_text(rng)}", 0, files=files, turn_id=turn.id, parent_id=parent
    )
    messages.add(conn, session.id, replace(said, replay=replay))
    for index in range(count):
        arguments = json.dumps({"text": random_text(rng)}, ensure_ascii=False)
        calls.add(
            conn,
            ToolCall(
                0, turn.id, number, f"c{index}", "tool1", arguments, "", True, "", CallState.DONE, random_text(rng)
            ),
        )
    return number, bool(count)


@settings(max_examples=60)
@example(49936, 2378, 3.0, 0)  # A full window, of which many small tools take most.
@given(st.integers(0, 2**32), st.integers(2000, 40_000), st.floats(1, 4.5), st.sampled_from([0, 0.5, 1]))
def test_every_request_fits_and_is_well_formed_and_of_its_own_branch(seed, tokens, bytes_per_token, failure_rate):
    asyncio.run(
        check_random_conversation(random.Random(seed), ContextWindow(tokens, None, bytes_per_token), failure_rate)
    )


async def check_random_conversation(rng, window, failure_rate):
    db, model = InMemoryDatabase(), RecordingModel(rng, failure_rate)
    session = sessions.create(db.conn, Thread("test", "here"), 0)
    usage_tracker = UsageTracker(BillingScope("ana", "here", session.id))
    turns.add(db.conn, turn := Turn("t", session.id, (ANA,), "r", 0))
    leaves, leaf = [None], None
    for _ in range(rng.randint(1, 6)):
        leaf = rng.choice([leaf, leaf, rng.choice(leaves)])
        for _ in range(rng.choice([1, 3, 12])):
            leaf, _ = add_random_message(db.conn, rng, session, turn, leaf, MessageRole.REQUEST)
            request_id = leaf
            for role in rng.choices(
                [MessageRole.ASSISTANT, MessageRole.ASSISTANT, MessageRole.STEER, MessageRole.CONTEXT],
                k=rng.randint(0, 4),
            ):
                leaf, called = add_random_message(db.conn, rng, session, turn, leaf, role)
                leaves.append(leaf)
                if role is MessageRole.ASSISTANT and not called:
                    leaf, _ = add_random_message(db.conn, rng, session, turn, leaf, MessageRole.STEER)

        record = StepRecord(usage_tracker)
        context = TurnContext(
            services=SERVICES,
            session=session,
            turn=turn,
            agent=None,
            draft=ReplyDraft(turn, "", (), None),
            record=record,
        )
        step = ModelStep(
            model=model,
            utility_model=UtilityModel(model=model, window=window.tokens, timeout=60, usage_tracker=usage_tracker),
            request=ModelRequest("Help.", (), TOOLS, usage_tracker),
            history=history.load(db.conn, replace(session, leaf_id=leaf), lambda _: True),
            window=window,
            tools={},
            always_offer_read_more=True,
        )
        assert isinstance(await call_model(db, None, context, step), ModelAnswered)
        session = replace(session, **record.session_updates)

        request, path = model.requests[-1], {each.id for each in messages.path(db.conn, leaf, 10_000)}
        stateless = responses.build_responses_body(request, ProviderQuirks(origin="main")) | {"model": "m"}
        assert not list(fake_responses.violations(stateless))
        plain = chat_completions.build_chat_body(request, ProviderQuirks(origin="main")) | {"model": "m"}
        assert not list(chat_violations(plain))
        for body in (plain, fake_responses.as_chat(stateless)):
            heard = Heard(body, (), {}, body)
            assert not list(violations(body))
            assert heard.size / window.bytes_per_token <= window.tokens - window.answer_tokens
            assert {leaf} <= message_ids_in(json.dumps(body)) <= path
        assert request_id in message_ids_in(json.dumps(body)) or request.lead
    for request in model.requests:
        assert request.purpose == "turn" or request.tokens <= window.tokens
