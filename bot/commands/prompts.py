"""Commands that decide a prompt."""

from agent.permissions.approvals.decisions import DecisionChoice
from bot.bridge.visit import Visit
from storage.queries import copies, prompts
from storage.records import CopiedContent, PromptKind


def approve(visit: Visit, argument: str) -> None:
    prompt_id, scope = _id_and_rest(argument)
    if scope.lower() in ("", "session"):
        _decide(visit, prompt_id, DecisionChoice.SESSION if scope else DecisionChoice.APPROVE, "")
    else:
        # "!approve ID but not on prod" must not pass for a plain approval.
        _tell(visit, "Nothing was approved. Write `!approve ID`, or `!approve ID session`.")


def deny(visit: Visit, argument: str) -> None:
    prompt_id, reason = _id_and_rest(argument)
    _decide(visit, prompt_id, DecisionChoice.DENY, reason)


def _decide(visit: Visit, prompt_id: str, choice: DecisionChoice, reason: str) -> None:
    if not prompt_id:
        waiting = [prompt for prompt in visit.open_prompts if prompt.kind is not PromptKind.QUESTION]
        verb = "deny" if choice is DecisionChoice.DENY else "approve"
        choices = ", ".join(f"`!{verb} {prompt.id}` for `{prompt.tool}`" for prompt in waiting)
        lead = "Say which:" if len(waiting) > 1 else "Nothing is decided without its id. Send"
        _tell(visit, f"{lead} {choices}." if waiting else "No prompt is open here.")
    elif refusal := visit.decide(prompt_id, choice, reason):
        if refusal.private:
            visit.whisper(refusal.text)
        else:
            _tell(visit, refusal.text)
    else:
        if reason and not visit.slash:
            _record_reason(visit, prompt_id)
        if visit.top_level:
            visit.say("Your decision is counted.")


def _record_reason(visit: Visit, prompt_id: str) -> None:
    """The reason becomes the call's result, where a deletion of this message must find it."""
    if prompt := prompts.get(visit.conn, prompt_id):
        event = visit.event
        said = CopiedContent(visit.thread.account, event.place, event.thread, event.message, event.sender)
        copies.add(visit.conn, prompt.session_id, prompt.call_id, [said], visit.now)


def _tell(visit: Visit, text: str) -> None:
    (visit.say if visit.admitted else visit.whisper)(text)


def _id_and_rest(argument: str) -> tuple[str, str]:
    prompt_id, rest, *_ = [*argument.split(maxsplit=1), "", ""]
    return prompt_id.strip("`.,:!").lower(), rest
