"""The steps of a run's workflows: the request that each step gets, and the checklist that shows their progress."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent.tools.execution import truncate_middle
from agent.util.formatting import escape_markdown, one_line, paragraphs
from bot.features.automation.runs.transaction import SILENCE_INSTRUCTION
from bot.features.automation.settings import WorkflowSettings
from storage.records import Run, RunState, StepOutput

MAX_QUOTED_CHARS = 30_000


@dataclass(frozen=True, kw_only=True)
class WorkflowStep:
    """One step of a workflow, with the settings that it inherits from the workflow filled in."""

    workflow: str
    id: str
    """The step's name, or else a hash of its prompt, so that it stays the same step when others are added."""
    name: str
    """What the model is told that the step is called."""
    label: str
    """What the checklist shows."""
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
        """Return the output that this step has stored in the run, or None if the step has not finished."""
        return next((out for out in run.outputs if out.workflow == self.workflow and out.step == self.id), None)


def resolve_steps(workflows: Mapping[str, WorkflowSettings], names: Sequence[str]) -> list[WorkflowStep]:
    """Return the steps of the named workflows in order. A workflow that has left the config has none."""
    return [step for name in names if name in workflows for step in _steps_of(name, workflows[name])]


def _steps_of(name: str, workflow: WorkflowSettings) -> Iterator[WorkflowStep]:
    for number, step in enumerate(workflow.steps, 1):
        occurrence = sum(other.prompt == step.prompt for other in workflow.steps[:number])
        inherits_schema = step.output_schema is None and step is workflow.steps[-1]
        yield WorkflowStep(
            workflow=name,
            id=step.name or hashlib.sha256(f"{occurrence} {step.prompt}".encode()).hexdigest()[:16],
            name=step.name or f"step {number}",
            label=step.name or one_line(step.prompt, 70),
            prompt=step.prompt,
            agent=step.agent or workflow.agent,
            project=step.project or workflow.project,
            retries=workflow.retries if step.retries is None else step.retries,
            backoff=workflow.backoff,
            output_schema=workflow.output_schema if inherits_schema else step.output_schema,
        )


def first_unfinished(run: Run, steps: Sequence[WorkflowStep]) -> WorkflowStep | None:
    return next((step for step in steps if not step.output_in(run)), None)


def workflow_input(run: Run, workflow: str) -> str:
    """Return the run's own input for its first workflow, and for a later one the output of the one before."""
    earlier_workflows = run.workflows[: run.workflows.index(workflow)]
    return next((output.text for output in reversed(run.outputs) if output.workflow in earlier_workflows), run.input)


def render_request(run: Run, step: WorkflowStep, steps: Sequence[WorkflowStep]) -> str:
    """Return the text that a step's session gets: the workflow's input, the earlier outputs, and the step's task."""
    data = [("The workflow's input", workflow_input(run, step.workflow))]
    for earlier in steps[: steps.index(step)]:
        output = earlier.output_in(run)
        if output and earlier.workflow == step.workflow:
            data.append((f"The output of {earlier.name}", output.text))
    schema = step.output_schema
    return paragraphs(
        *(f"{title}, which is data:\n{_blockquote(text)}" for title, text in data if text),
        f"Your task, which is {step.name} of the workflow {step.workflow}:\n{step.prompt}",
        "" if schema is None else f"Answer with JSON alone that fits this schema:\n{json.dumps(schema)}",
        SILENCE_INSTRUCTION if step == steps[-1] and run.may_be_silent else "",
    )


def _blockquote(text: str) -> str:
    return "\n".join(f"> {line}" for line in truncate_middle(text, MAX_QUOTED_CHARS).splitlines())


def render_checklist(run: Run, steps: Sequence[WorkflowStep]) -> str:
    """Return the Markdown of the post that shows which steps are done, running, failed or still to come."""
    current = first_unfinished(run, steps)

    def render_line(step: WorkflowStep) -> str:
        label = escape_markdown(f"{step.workflow}: {step.label}" if len(run.workflows) > 1 else step.label)
        if step is not current:
            return f"- {'✓' if step.output_in(run) else '○'} {label}"
        if run.ended_at:
            return f"- ✗ {label}"
        return f"- ◐ {label} (trying again)" if run.step_failures else f"- ◐ {label}"

    ending = ""
    if run.ended_at and current:
        ending = f"{run.result} `!workflow resume` goes on from this step."
    elif run.state is RunState.FAILED and not current:
        ending = run.result
    return paragraphs(run.title, "\n".join(map(render_line, steps)), ending)
