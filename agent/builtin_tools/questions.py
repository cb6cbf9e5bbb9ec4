"""The tools `ask_user` and `submit_plan`, which park the turn until a person responds."""

from typing import Annotated

from pydantic import Field

from agent.tools.base import PlanProposal, Question, ToolRole
from agent.tools.decorator import tool
from agent.util.formatting import one_line

NonBlankText = Annotated[str, Field(pattern=r"\S")]


@tool(read_only=True)
async def ask_user(
    question: NonBlankText,
    choices: Annotated[list[NonBlankText], Field(max_length=10, description="Short answers to pick from.")] = [],  # noqa: B006
) -> Question:
    """Ask the person a question, and wait for the answer. Use it only if you can't go on without one."""
    return Question(question, tuple(dict.fromkeys(one_line(choice, 300) for choice in choices)))


@tool(read_only=True, role=ToolRole.SUBMIT_PLAN)
async def submit_plan(plan: Annotated[NonBlankText, Field(description="The steps, in Markdown.")]) -> PlanProposal:
    """Hand in your plan, and wait until a person approves or denies it."""
    return PlanProposal(plan)
