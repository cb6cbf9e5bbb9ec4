"""The tools `ask_user` and `submit_plan`, which park the turn until a person responds."""

from typing import Annotated

from pydantic import Field

from agent.tools.contract import Proposal, Question, ToolRole
from agent.tools.function import tool
from agent.wording import one_line

Text = Annotated[str, Field(pattern=r"\S")]


@tool(read_only=True)
async def ask_user(
    question: Text,
    choices: Annotated[list[Text], Field(max_length=10, description="Short answers to pick from.")] = [],  # noqa: B006
) -> Question:
    """Ask the person a question, and wait for the answer. Use it only if you can't go on without one."""
    return Question(question, tuple(dict.fromkeys(one_line(choice, 300) for choice in choices)))


@tool(read_only=True, role=ToolRole.SUBMIT_PLAN)
async def submit_plan(plan: Annotated[Text, Field(description="The steps, in Markdown.")]) -> Proposal:
    """Hand in your plan, and wait until a person approves or denies it."""
    return Proposal(plan)
