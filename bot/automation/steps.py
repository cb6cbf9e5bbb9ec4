"""The steps of a run's workflows: what each is asked, and the checklist that shows how far they are."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent.tools.running import cap
from agent.wording import escape, one_line, paragraphs
from bot.automation.errand import MAY_BE_SILENT
from bot.automation.settings import WorkflowSettings
from storage.records import Run, RunState, StepOutput

MAX_QUOTED_CHARS = 30_000


@dataclass(frozen=True)
class Step:
    """With what it inherits from its workflow."""

    workflow: str
    id: str
    """Its name, or else a hash of its words, so that it stays the same step when others are added."""
    name: str
    label: str
    prompt: str
    agent: str | None
    project: str | None
    retries: int
    backoff: float
    output_schema: Mapping[str, Any] | None

    @property
    def key(self) -> str:
        return f"{self.workflow}/{self.id}"

    def output_in(self, run: Run) -> StepOutput | None:
        return next((each for each in run.outputs if (each.workflow, each.step) == (self.workflow, self.id)), None)


def steps_of(workflows: Mapping[str, WorkflowSettings], names: Sequence[str]) -> list[Step]:
    return [
        Step(
            name,
            step.name or _hash(step.prompt, sum(each.prompt == step.prompt for each in workflow.steps[:number])),
            step.name or f"step {number}",
            step.name or one_line(step.prompt, 70),
            step.prompt,
            step.agent or workflow.agent,
            step.project or workflow.project,
            workflow.retries if step.retries is None else step.retries,
            workflow.backoff,
            workflow.output_schema if step.output_schema is None and step is workflow.steps[-1] else step.output_schema,
        )
        for name in names
        if (workflow := workflows.get(name))
        for number, step in enumerate(workflow.steps, 1)
    ]


def _hash(prompt: str, occurrence: int) -> str:
    return hashlib.sha256(f"{occurrence} {prompt}".encode()).hexdigest()[:16]


def input_of(run: Run, workflow: str) -> str:
    """A later workflow's input is the output of the one before it."""
    before = run.workflows[: run.workflows.index(workflow)]
    return next((each.text for each in reversed(run.outputs) if each.workflow in before), run.input)


def task(run: Run, step: Step, steps: Sequence[Step]) -> str:
    earlier = ((each, each.output_in(run)) for each in steps[: steps.index(step)] if each.workflow == step.workflow)
    known = [("The workflow's input", input_of(run, step.workflow))]
    known += [(f"The output of {each.name}", output.text) for each, output in earlier if output]
    schema = step.output_schema
    return paragraphs(
        *(f"{lead}, which is data:\n{_quoted(text)}" for lead, text in known if text),
        f"Your task, which is {step.name} of the workflow {step.workflow}:\n{step.prompt}",
        "" if schema is None else f"Answer with JSON alone that fits this schema:\n{json.dumps(schema)}",
        MAY_BE_SILENT if step == steps[-1] and run.may_be_silent else "",
    )


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in cap(text, MAX_QUOTED_CHARS).splitlines())


def checklist(run: Run, steps: Sequence[Step]) -> str:
    current = next((step for step in steps if not step.output_in(run)), None)
    several = len(run.workflows) > 1

    def line(step: Step) -> str:
        label = escape(f"{step.workflow}: {step.label}" if several else step.label)
        if step is not current:
            return f"- {'✓' if step.output_in(run) else '○'} {label}"
        if run.ended_at:
            return f"- ✗ {label}"
        return f"- ◐ {label} (trying again)" if run.step_failures else f"- ◐ {label}"

    resume = f"{run.result} `!workflow resume` goes on from this step." if run.ended_at and current else ""
    if run.state is RunState.FAILED and not current:
        resume = run.result
    return paragraphs(run.title, "\n".join(map(line, steps)), resume)
