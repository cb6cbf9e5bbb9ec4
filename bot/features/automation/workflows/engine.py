"""`WorkflowEngine`: takes a run through the steps of its workflows."""

from collections.abc import Mapping
from dataclasses import dataclass

from agent.permissions.directory import UserDirectory
from agent.projects.registry import ProjectRegistry
from agent.tools.execution import truncate_middle
from agent.util import silence
from agent.util.formatting import code_block, escape_markdown, without_warning_sign
from bot.features.automation.runs import incomplete_checks
from bot.features.automation.runs.transaction import RunTransaction
from bot.features.automation.settings import WorkflowSettings
from bot.features.automation.workflows import schemas, steps
from bot.features.automation.workflows.steps import WorkflowStep
from storage.queries import outbox, sessions, turns
from storage.records import (
    PostContent,
    PostKind,
    Run,
    RunState,
    SessionOverrides,
    StepOutput,
    StoredFile,
    Turn,
    TurnState,
)
from storage.schema.columns import new_id


class WorkflowRefusedError(Exception):
    """A workflow can't be started or resumed. The message says why, in plain text."""


@dataclass(frozen=True)
class WorkflowEngine:
    """Runs workflows step by step. Each step is a child session, and its output is stored before the next starts."""

    settings: Mapping[str, WorkflowSettings]
    directory: UserDirectory
    projects: ProjectRegistry

    def check(self, run: Run, name: str) -> None:
        """Raise `WorkflowRefusedError` unless the run's authors may use the workflow and its input fits the schema."""
        self.check_authors(run, name)
        schema = self.settings[name].input_schema
        is_already_checked = run.input_checked and name == run.workflows[0]
        if schema is None or is_already_checked:
            return
        try:
            schemas.extract_valid_json(steps.workflow_input(run, name), schema)
        except schemas.SchemaMismatchError as error:
            raise WorkflowRefusedError(f"The input of {name} does not fit its schema: {error}.") from None

    def check_authors(self, run: Run, name: str) -> None:
        """Raise `WorkflowRefusedError` unless every author of the run may use the workflow and its projects."""
        if not (workflow := self.settings.get(name)):
            raise WorkflowRefusedError(f"There is no workflow {name} in the config.")
        projects = [step.project for step in steps.resolve_steps(self.settings, [name]) if step.project]
        for person in run.authors:
            # A route or a job needs no entry in `users`: the config that gives it this workflow allows it.
            if not (person.automatic or self.directory.matches(person, workflow.users)):
                raise WorkflowRefusedError(f"{person.name} may not run the workflow {name}.")
            for project in projects:
                if not self.directory.matches(person, self.projects.configured[project].users):
                    raise WorkflowRefusedError(f"{person.name} may not work in the project {project}.")

    def start(self, tx: RunTransaction, files: tuple[StoredFile, ...] = ()) -> None:
        tx.update(files=files)
        quoted_input = f" Its input:\n\n{truncate_middle(tx.run.input, steps.MAX_QUOTED_CHARS)}" if tx.run.input else ""
        tx.add_context(f"The workflow {', then '.join(tx.run.workflows)} has begun.{quoted_input}", files)
        self.advance(tx)

    def advance(self, tx: RunTransaction) -> None:
        """Act on the outcome of the current step's turn, and bring the checklist up to date."""
        step = self._current_step(tx.run)
        outcome = tx.request_outcome() if tx.run.worker_id else None
        match outcome:
            case TurnState.RUNNING:
                tx.update(due_at=None)
            case _ if not (step and outcome) or step.key != tx.run.step:
                self._start_next_step(tx)  # No step has started yet, or the config has changed since one did.
            case Turn(state=TurnState.DONE) if tx.run.state is RunState.WORKING and outcome.cut:
                self._fail_step(tx, step, f"⚠️ {outcome.cut}")
            case Turn(state=TurnState.DONE) if tx.run.state is RunState.WORKING:
                self._accept_output(tx, step, outcome.result)
            case _ if tx.run.state is RunState.WAITING:
                tx.continue_after_failure()
            case Turn(state=TurnState.FAILED):
                self._fail_step(tx, step, outcome.result)
            case _:
                tx.end(RunState.STOPPED, escape_markdown(outcome.result) if isinstance(outcome, Turn) else "Stopped.")
        self.show_checklist(tx)

    def resume(self, tx: RunTransaction) -> None:
        """Continue a stopped or failed run. A step that had finished when the stop came is not run again."""
        outcome = tx.request_outcome() if tx.run.worker_id else None
        step_finished = isinstance(outcome, Turn) and outcome.state is TurnState.DONE
        state = RunState.WORKING if step_finished and tx.run.state is RunState.STOPPED else RunState.WAITING
        tx.update(state=state, ended_at=None, callback_at=None, step_failures=0, repairing=False)
        tx.require_approval_for_repeats()  # The steps may have been rewritten since.
        self.advance(tx)

    def show_checklist(self, tx: RunTransaction) -> None:
        """Post or edit the checklist of steps. A run that may be silent shows none while all goes well."""
        run = tx.run
        writer = tx.writer
        content = PostContent(steps.render_checklist(run, self._steps_of(run)), f"Run {run.id}")
        if post := outbox.get(tx.conn, run.checklist):
            if post.content != content:
                writer.revise_post(post, content)
            if run.state is RunState.FAILED:  # An edit notifies nobody.
                cause = without_warning_sign(run.result)
                writer.post(PostKind.NOTICE, PostContent(f"⚠️ The workflow has failed. {cause}"))
        elif not run.may_be_silent or run.state in (RunState.FAILED, RunState.STOPPED):
            tx.update(checklist=writer.post_headline(content))

    def _steps_of(self, run: Run) -> list[WorkflowStep]:
        return steps.resolve_steps(self.settings, run.workflows)

    def _current_step(self, run: Run) -> WorkflowStep | None:
        return steps.first_unfinished(run, self._steps_of(run))

    def _start_next_step(self, tx: RunTransaction) -> None:
        """Start the first step that has no output yet, or finish the run if there is none."""
        finished_keys = [f"{output.workflow}/{output.step}" for output in tx.run.outputs]
        if tx.run.step and tx.run.step not in finished_keys:
            # The step that was running has left the config, and another may be about to do the same work.
            tx.require_approval_for_repeats()
        last_worker_id = tx.run.worker_id
        tx.update(worker_id=None, step="", step_failures=0, repairing=False)
        step = self._current_step(tx.run)
        removed = [name for name in tx.run.workflows if name not in self.settings]
        try:
            for name in [*removed, step.workflow] if step else removed:
                self.check(tx.run, name)
        except WorkflowRefusedError as refusal:
            tx.end(RunState.FAILED, f"⚠️ {escape_markdown(str(refusal))}")
            return
        if step:
            self._start_step(tx, step)
        else:
            self._finish(tx, turns.last(tx.conn, last_worker_id) if last_worker_id else None)

    def _start_step(self, tx: RunTransaction, step: WorkflowStep) -> None:
        parent = tx.writer.session
        configured_agent = step.agent or tx.run.agent
        child = sessions.create_child(
            tx.conn,
            parent,
            tx.now,
            agent=configured_agent or parent.agent,
            project=step.project or parent.project,
            choices=SessionOverrides(agent="" if configured_agent else parent.choices.agent),
        )
        tx.update(step=step.key)
        tx.send_request(child.id, steps.render_request(tx.run, step, self._steps_of(tx.run)), tx.run.files)

    def _accept_output(self, tx: RunTransaction, step: WorkflowStep, output: str) -> None:
        """Store a step's output and go on. The model gets one chance to repair output that does not fit the schema."""
        chose_silence = tx.run.may_be_silent and silence.is_silent(output)
        try:
            if step.output_schema is not None and not chose_silence:
                output = schemas.extract_valid_json(output, step.output_schema)
        except schemas.SchemaMismatchError as error:
            if tx.run.repairing:
                self._fail_step(tx, step, f"⚠️ The output does not fit its schema: {escape_markdown(str(error))}.")
            else:
                tx.update(repairing=True)
                tx.send_follow_up(f"That does not fit the schema: {error}. Answer again, with the JSON alone.")
            return
        tx.update(outputs=(*tx.run.outputs, StepOutput(step.workflow, step.id, output)))
        # The thread is shown only the last step's output, so the earlier outputs keep their origin.
        origin = tx.step_outputs_origin() if self._current_step(tx.run) else ()
        note = f"The output of {step.name} of {step.workflow}:\n\n{truncate_middle(output, steps.MAX_QUOTED_CHARS)}"
        tx.add_context(note, origin=origin)
        self._start_next_step(tx)

    def _fail_step(self, tx: RunTransaction, step: WorkflowStep, cause: str) -> None:
        """Retry with the step's own retries first and then with the run's. Fail the run once both are spent."""
        failures = tx.run.step_failures
        tx.update(step_failures=failures + 1, repairing=False)
        if failures < step.retries:
            tx.schedule_retry(step.backoff * 2**failures, cause)
        elif not tx.use_retry(cause):
            tx.end(RunState.FAILED, cause)

    def _finish(self, tx: RunTransaction, last_turn: Turn | None) -> None:
        last_step = self._steps_of(tx.run)[-1]
        output = last_step.output_in(tx.run) or tx.run.outputs[-1]
        if answer := tx.extract_answer(output.text):
            text = answer if last_step.output_schema is None else code_block(answer, "json")
            tx.post_answer(text, new_id(), last_turn)
            tx.end(RunState.DONE, answer)
        elif notice := incomplete_checks.incomplete_check_notice(tx):
            tx.end(RunState.FAILED, notice)
        else:
            tx.end(RunState.SILENT, "")
