"""The order and the pace of posts, decided with no I/O and a given clock."""

from collections import Counter
from dataclasses import replace

import pytest

from bot.outbound.scheduler import SendScheduler
from channels.base import ChannelLimits
from storage.records import OutboxEntry, PostContent, PostKind, PostPart, Thread

SYNAPSE = ChannelLimits(1.5, per_second=0.2, burst=10, shared=True, prompt_cost=3)
SLACK = ChannelLimits(1.0, per_second=40 / 60, burst=10)
SHOWN = (PostPart(0, "marker", "digest", "ref"),)


def final(name, thread=None, **fields):
    return OutboxEntry(
        name, Thread("account", thread or name), PostKind.REPLY, PostContent(name), 0, "session", **fields
    )


def draft(name, thread=None, **fields):
    return final(name, thread, draft=True, **fields)


def prompt(name, thread=None):
    return replace(final(name, thread), kind=PostKind.PROMPT, content=PostContent(name, prompt_id=name))


def closed(name):
    return replace(final(name, parts=SHOWN), kind=PostKind.PROMPT)


def chosen(scheduler, due, now=0, in_flight=()):
    return [post.marker for post in scheduler.plan(due, in_flight, now).posts]


def alert(name, place="ops", route="webhook:ci", **fields):
    return replace(final(name, place, automation=route, opens_thread=True, **fields), session_id=name)


def test_the_order_is_prompts_final_text_copies_closed_prompts_automation_drafts():
    due = [draft("draft"), closed("closed"), replace(prompt("copy"), session_id=None), final("final"), prompt("prompt")]
    due[1:1] = [alert("alert"), replace(prompt("its prompt"), automation="job:x")]
    assert chosen(SendScheduler(SLACK, 0), due) == ["prompt", "final", "its prompt", "copy", "closed", "alert", "draft"]


def test_only_a_real_429_holds_back_prompts_and_final_text():
    scheduler = SendScheduler(SYNAPSE, 0)
    assert len(chosen(scheduler, [final(str(number)) for number in range(30)])) == 30
    due = [draft("draft"), closed("closed"), final("final"), prompt("prompt")]
    assert chosen(scheduler, due) == ["prompt", "final"]

    scheduler.record_rate_limit(due[2], 5, 0, creating=True)
    assert scheduler.plan(due, (), 1).posts == [] and scheduler.plan(due, (), 1).wait == 4
    assert chosen(scheduler, due, now=5) == ["prompt"]


def test_on_slack_a_429_holds_back_only_its_own_method_and_place():
    scheduler, due = SendScheduler(SLACK, 0), [final("edit", parts=SHOWN), final("here"), final("there")]
    scheduler.record_rate_limit(due[0], 30, 0, creating=False)
    scheduler.record_rate_limit(due[1], 1, 0, creating=True)
    assert chosen(scheduler, due) == ["there"]
    assert chosen(scheduler, due, now=1) == ["here", "there"]


def test_new_posts_keep_their_order_in_a_thread_and_a_draft_holds_up_nothing():
    due = [draft("draft", "t"), final("words", "t"), prompt("prompt", "t")]
    assert chosen(SendScheduler(SLACK, 0), due) == ["words"]
    assert chosen(SendScheduler(SLACK, 0), due, in_flight=due[1:2]) == []


def test_the_last_edit_of_the_words_before_a_prompt_goes_first_only_if_there_is_room():
    due, scheduler = [final("words", "t", parts=SHOWN), prompt("prompt", "t")], SendScheduler(SYNAPSE, 0)
    assert chosen(scheduler, due) == ["words"]
    scheduler.spend(creating=True, cost=8)
    assert chosen(scheduler, due) == ["prompt"]


def test_drafts_always_leave_enough_for_their_final_edits_and_a_prompt():
    scheduler, posts, spent = SendScheduler(SYNAPSE, 0), {str(number): draft(str(number)) for number in range(20)}, 0
    for second in range(120):
        for name in chosen(scheduler, list(posts.values()), now=second):
            posts[name], spent = draft(name, parts=SHOWN), spent + 1
        streaming = sum(bool(post.parts) for post in posts.values())
        assert spent + streaming + SYNAPSE.prompt_cost <= SYNAPSE.burst + second * SYNAPSE.per_second
    assert 0 < streaming <= 5 and spent > 20


def test_a_post_that_gets_its_place_in_flight_is_not_begun_twice_nor_overtaken():
    unplaced = replace(final("dm"), thread=Thread("account", ""), private_to="ana")
    assert chosen(SendScheduler(SLACK, 0), [final("dm", "D1"), final("next", "D1"), final("other")], 0, [unplaced]) == [
        "other"
    ]


@pytest.mark.parametrize("limits", [SLACK, SYNAPSE])
def test_threads_share_the_spare_tokens_for_drafts_evenly(limits):
    scheduler, posts, shown = SendScheduler(limits, 0), {"early": draft("early")}, Counter()
    for second in range(360):
        if second == 60:
            posts |= {name: draft(name) for name in ("late", "later")}
            shown.clear()
        for name in chosen(scheduler, list(posts.values()), now=second):
            posts[name] = draft(name, parts=SHOWN)
            shown[name] += 1
    assert len(shown) == 3 and max(shown.values()) - min(shown.values()) <= 1


def test_after_a_429_automation_leaves_a_person_enough_for_a_prompt():
    scheduler, due, sent = SendScheduler(SYNAPSE, 0), [alert(str(number)) for number in range(50)], 0
    scheduler.record_rate_limit(due[0], 1, 0, creating=True)
    for second in range(60):
        sent += len(chosen(scheduler, due[sent:], now=second))
        assert not sent or sent + SYNAPSE.prompt_cost <= second * SYNAPSE.per_second + 0.01
    assert sent > 5


def test_after_a_429_automation_in_many_channels_stays_within_the_workspaces_limit():
    scheduler, due = SendScheduler(SLACK, 0), [alert(str(number), f"C{number}") for number in range(30)]
    scheduler.record_rate_limit(due[0], 1, 0, creating=True)
    assert 100 < sum(len(chosen(scheduler, due, now=tenth / 10)) for tenth in range(600)) <= 200


def test_routes_take_turns_in_a_place():
    scheduler, due = SendScheduler(SLACK, 0), [alert("1"), alert("2"), alert("quiet", route="webhook:other")]
    assert [chosen(scheduler, due), chosen(scheduler, due[1:], now=1)] == [["1"], ["quiet"]]


def test_automations_post_is_as_urgent_as_a_persons_answer_that_waits_behind_it():
    due = [alert("elsewhere"), final("ahead", "t", automation="webhook:ci"), final("answer", "t")]
    assert chosen(SendScheduler(SLACK, 0), due) == ["ahead", "elsewhere"]


def test_only_a_long_queue_behind_a_real_429_is_a_storm():
    scheduler, due = SendScheduler(SLACK, 0), [alert(str(number)) for number in range(100)]

    def is_storm(posts, now):
        scheduler.plan(posts, (), now)
        return scheduler.has_storm("ops")

    assert not is_storm(due, 0)
    scheduler.record_rate_limit(due[0], 1, 0, creating=True)
    assert [is_storm(due[:8], 1), is_storm(due, 2), is_storm(due[:2], 10), is_storm([], 30)] == [
        False,
        True,
        True,
        False,
    ]
