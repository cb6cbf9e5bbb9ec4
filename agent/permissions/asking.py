"""The life of a prompt, with its post kept in step: asked, voted on, closed."""

from dataclasses import replace

from agent import wording
from agent.outlet import Outlet
from agent.permissions.rules import Ask
from storage import outbox, prompts
from storage.records import Call, Content, PostKind, Prompt, PromptState, Turn


def ask(outlet: Outlet, turn: Turn, call: Call, verdict: Ask) -> None:
    prompt_id = prompts.unused_id(outlet.conn)
    text = wording.prompt_text(call, turn.requester, in_doubt=verdict.in_doubt)
    footer = wording.prompt_footer(prompt_id, turn.requester, verdict.terms, verdict.timeout)
    prompt = Prompt(
        id=prompt_id,
        session_id=turn.session_id,
        call_id=call.id,
        tool=call.tool,
        authors=turn.authors,
        terms=verdict.terms,
        grantable=verdict.grantable,
        post=outlet.post(PostKind.PROMPT, Content(text, footer, prompt_id, verdict.grantable)),
        deadline=outlet.now + verdict.timeout,
    )
    prompts.add(outlet.conn, prompt)


def save(outlet: Outlet, prompt: Prompt, footer: str) -> Prompt:
    """Store a change to an open prompt, and show it. Returns the prompt as it now stands."""
    post = outbox.get(outlet.conn, prompt.post)
    if not (post and prompts.save_if_open(outlet.conn, prompt)):
        return prompts.get(outlet.conn, prompt.id) or prompt
    still_open = prompt.state is PromptState.OPEN
    outlet.revise(
        prompt.post,
        replace(post.content, footer=footer) if still_open else Content(post.content.text, footer),
    )
    return prompt


def close(outlet: Outlet, prompt: Prompt, state: PromptState, outcome: str) -> Prompt:
    return save(outlet, replace(prompt, state=state, outcome=outcome), outcome)


def withdraw(outlet: Outlet, prompt: Prompt, cause: str) -> Prompt:
    return close(outlet, prompt, PromptState.WITHDRAWN, f"Withdrawn: {cause}.")


def expire_if_due(outlet: Outlet, prompt: Prompt) -> Prompt:
    if prompt.state is PromptState.OPEN and prompt.deadline <= outlet.now:
        return close(outlet, prompt, PromptState.EXPIRED, "Denied: it timed out with no decision.")
    return prompt
