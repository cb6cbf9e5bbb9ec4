"""Sees a run's workflows through. Each step is a child session, and its output is stored before the next begins."""

from collections.abc import Mapping
from dataclasses import dataclass

from agent import silence, wording
from agent.permissions.directory import Directory
from agent.projects.registry import Projects
from agent.tools.running import cap
from agent.wording import escape
from bot.automation import schemas, steps, unchecked
from bot.automation.errand import Errand
from bot.automation.settings import WorkflowSettings
from bot.automation.steps import Step
from storage import outbox, sessions, turns
from storage.columns import new_id
from storage.records import Choices, Content, File, PostKind, Run, RunState, StepOutput, Turn, TurnState


class CannotBegin(Exception):
    """A workflow can't begin. The message is plain text."""


@dataclass(frozen=True)
class Workflows:
    settings: Mapping[str, WorkflowSettings]
    directory: Directory
    projects: Projects

    def check(self, run: Run, name: str) -> None:
        self.check_people(run, name)
        checked = run.input_checked and name == run.workflows[0]
        if (schema := self.settings[name].input_schema) is not None and not checked:
            try:
                schemas.fitted(steps.input_of(run, name), schema)
            except schemas.Misfit as misfit:
                raise CannotBegin(f"The input of {name} does not fit its schema: {misfit}.") from None

    def check_people(self, run: Run, name: str) -> None:
        if not (workflow := self.settings.get(name)):
            raise CannotBegin(f"There is no workflow {name} in the config.")
        for person in run.authors:
            # The config that gives a route or a job this workflow has let it use it.
            if not (person.automatic or self.directory.matches(person, workflow.users)):
                raise CannotBegin(f"{person.name} may not run the workflow {name}.")
            for project in filter(None, (step.project for step in steps.steps_of(self.settings, [name]))):
                if not self.directory.matches(person, self.projects.configured[project].users):
                    raise CannotBegin(f"{person.name} may not work in the project {project}.")

    def begin(self, errand: Errand, files: tuple[File, ...] = ()) -> None:
        errand.change(files=files)
        given = f" Its input:\n\n{cap(errand.run.input, steps.MAX_QUOTED_CHARS)}" if errand.run.input else ""
        errand.tell_session(f"The workflow {', then '.join(errand.run.workflows)} has begun.{given}", files)
        self.advance(errand)

    def advance(self, errand: Errand) -> None:
        step = self._current(errand.run)
        outcome = errand.outcome() if errand.run.worker_id else None
        match outcome:
            case TurnState.RUNNING:
                errand.change(due_at=None)
            case _ if not (step and outcome) or step.key != errand.run.step:
                self._next(errand)  # The config may have changed since the last step began.
            case Turn(state=TurnState.DONE) if errand.run.state is RunState.WORKING and outcome.cut:
                self._fail(errand, step, f"⚠️ {outcome.cut}")
            case Turn(state=TurnState.DONE) if errand.run.state is RunState.WORKING:
                self._take(errand, step, outcome.result)
            case _ if errand.run.state is RunState.WAITING:
                errand.go_on()
            case Turn(state=TurnState.FAILED):
                self._fail(errand, step, outcome.result)
            case _:
                errand.end(RunState.STOPPED, escape(outcome.result) if isinstance(outcome, Turn) else "Stopped.")
        self.show(errand)

    def resume(self, errand: Errand) -> None:
        """A step that had finished when the stop came is not run again."""
        outcome = errand.outcome() if errand.run.worker_id else None
        finished = isinstance(outcome, Turn) and outcome.state is TurnState.DONE
        state = RunState.WORKING if finished and errand.run.state is RunState.STOPPED else RunState.WAITING
        errand.change(state=state, ended_at=None, callback_at=None, step_failures=0, repairing=False)
        errand.guard_writes()  # The steps may have been rewritten since.
        self.advance(errand)

    def show(self, errand: Errand) -> None:
        """A run that may be silent shows nothing while all goes well."""
        run, outlet = errand.run, errand.outlet
        content = Content(steps.checklist(run, steps.steps_of(self.settings, run.workflows)), f"Run {run.id}")
        if post := outbox.get(errand.conn, run.checklist):
            if post.content != content:
                outlet.revise_on(post, content)
            if run.state is RunState.FAILED:  # An edit notifies nobody.
                outlet.post(PostKind.NOTICE, Content(f"⚠️ The workflow has failed. {run.result.removeprefix('⚠️ ')}"))
        elif not run.may_be_silent or run.state in (RunState.FAILED, RunState.STOPPED):
            errand.change(checklist=outlet.headline(content))

    def _current(self, run: Run) -> Step | None:
        return next((step for step in steps.steps_of(self.settings, run.workflows) if not step.output_in(run)), None)

    def _next(self, errand: Errand) -> None:
        if errand.run.step not in ("", *(f"{each.workflow}/{each.step}" for each in errand.run.outputs)):
            errand.guard_writes()  # Its step has left the config, and another may be about to do the same work.
        worker_id = errand.run.worker_id
        errand.change(worker_id=None, step="", step_failures=0, repairing=False)
        run, step = errand.run, self._current(errand.run)
        gone = [name for name in run.workflows if name not in self.settings]
        try:
            for name in [*gone, step.workflow] if step else gone:
                self.check(run, name)
        except CannotBegin as refusal:
            return errand.end(RunState.FAILED, f"⚠️ {escape(str(refusal))}")
        if not step:
            return self._finish(errand, turns.last(errand.conn, worker_id) if worker_id else None)
        home = errand.outlet.session
        chosen = {
            "agent": step.agent or run.agent or home.agent,
            "project": step.project or home.project,
            "choices": Choices(agent="" if step.agent or run.agent else home.choices.agent),
        }
        worker = sessions.create_child(errand.conn, home, errand.now, **chosen)
        errand.change(step=step.key)
        return errand.ask(worker.id, steps.task(run, step, steps.steps_of(self.settings, run.workflows)), run.files)

    def _take(self, errand: Errand, step: Step, output: str) -> None:
        try:
            if step.output_schema is not None and not (errand.run.may_be_silent and silence.is_silent(output)):
                output = schemas.fitted(output, step.output_schema)
        except schemas.Misfit as misfit:
            if errand.run.repairing:
                return self._fail(errand, step, f"⚠️ The output does not fit its schema: {escape(str(misfit))}.")
            errand.change(repairing=True)
            return errand.ask_again(f"That does not fit the schema: {misfit}. Answer again, with the JSON alone.")
        errand.change(outputs=(*errand.run.outputs, StepOutput(step.workflow, step.id, output)))
        # The thread is shown the last step's output, and no other.
        origin = errand.origin_of_steps() if self._current(errand.run) else ()
        told = f"The output of {step.name} of {step.workflow}:\n\n{cap(output, steps.MAX_QUOTED_CHARS)}"
        errand.tell_session(told, origin=origin)
        return self._next(errand)

    def _fail(self, errand: Errand, step: Step, cause: str) -> None:
        failures = errand.run.step_failures
        errand.change(step_failures=failures + 1, repairing=False)
        if failures < step.retries:
            errand.retry_in(step.backoff * 2**failures, cause)
        elif not errand.retry(cause):
            errand.end(RunState.FAILED, cause)

    def _finish(self, errand: Errand, turn: Turn | None) -> None:
        run = errand.run
        last = steps.steps_of(self.settings, run.workflows)[-1]
        if answer := errand.answer_in((last.output_in(run) or run.outputs[-1]).text):
            errand.post_answer(answer if last.output_schema is None else wording.fenced(answer, "json"), new_id(), turn)
        elif notice := unchecked.notice(errand):
            errand.end(RunState.FAILED, notice)
            return
        errand.end(RunState.DONE if answer else RunState.SILENT, answer)
