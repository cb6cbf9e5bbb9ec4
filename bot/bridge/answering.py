"""What a plain message means to the prompts that are open in its thread."""

import re
from dataclasses import replace

from agent.permissions.approvals import votes
from agent.permissions.approvals.decisions import DecisionChoice, find_option
from bot.bridge import amending, requests
from bot.bridge.visit import Visit
from channels.base import Inbound
from storage.queries import copies
from storage.records import CopiedContent, InputMode, PromptKind, UserPrompt

_ASSENT = re.compile(r"(y|yes|yep|yeah|ok|okay|sure|approved?|go ahead|do it|lgtm|👍|✅)( please)?[.!\s]*", re.I)


def take(visit: Visit, event: Inbound) -> bool:
    """Answers a question, or says that a plain "yes" approves nothing. False if the message was neither."""
    if event.from_bot or event.slash or event.revision or not (event.text or event.files):
        return False
    if event.overtaken or event.late:  # It may be older than the question.
        return False
    waiting = visit.open_prompts
    if question := next((prompt for prompt in waiting if _answers(visit, event, prompt)), None):
        return answer(visit, event, question)
    if approval := next((prompt for prompt in waiting if _assents(visit, event, prompt)), None):
        what = "go ahead" if approval.kind is PromptKind.PLAN else f"run `{approval.tool}`"
        visit.say(f"A plain yes approves nothing. To {what}, send `!approve {approval.id}`.")
    return approval is not None


def _answers(visit: Visit, event: Inbound, prompt: UserPrompt) -> bool:
    """Whoever was asked needs no mention, unless they turn to someone else."""
    to_bot = event.mentioned or event.direct or not event.people
    asked = votes.may_answer(visit.services.directory, prompt, visit.person) and visit.admitted
    return prompt.kind is PromptKind.QUESTION and asked and to_bot


def _assents(visit: Visit, event: Inbound, prompt: UserPrompt) -> bool:
    if prompt.kind is PromptKind.QUESTION or not _ASSENT.fullmatch(event.text):
        return False
    return (visit.addressed and visit.admitted) or votes.may_approve(visit.services.directory, prompt, visit.person)


def answer(visit: Visit, event: Inbound, question: UserPrompt) -> bool:
    """False if it was not taken as the answer."""
    if question.live and not event.text:
        return False
    choice = event.text if question.live or (find_option(question, event.text) and not event.files) else ""
    if visit.decide(question.id, DecisionChoice.ANSWER, choice):
        return False
    if choice:
        amending.note_effect(visit, amending.ANSWER)
        if question.live:  # The words go to a tool, whose result may repeat them.
            said = CopiedContent(visit.thread.account, event.place, event.thread, event.message, event.sender)
            copies.add(visit.conn, question.session_id, question.call_id, [said], visit.now)
    else:
        requests.hand_over(visit, question.session_id, replace(visit.said, text=event.text, mode=InputMode.PLAIN))
    visit.taken = True
    return True
