"""The settings of webhook routes, jobs and workflows."""

from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from agent.permissions.directory import PersonPattern, is_glob, is_group
from agent.util.durations import Seconds
from bot.config.cross_checks import check_names_exist
from bot.config.declarations import FeatureConfig
from bot.config.field_types import Name, PlaceName
from bot.features.automation.jobs.schedule import JobSchedule
from bot.features.automation.workflows.schemas import JsonSchema
from channels.webhook.settings import VerificationSettings, check_standard_secret

HISTORY_SECONDS = 90 * 86400
"""How long runs are kept."""


def _check_owner(person: str) -> str:
    if is_glob(person) or is_group(person) or not person.startswith(("slack:", "matrix:")):
        raise ValueError(f'{person!r} is not one person; write "slack:U123" or "matrix:@ana:example.org"')
    return person


def _check_template(source: str) -> str:
    from bot.features.automation.webhooks import templates

    return templates.validate_template(source)


def _check_filter(source: str) -> str:
    from bot.features.automation.webhooks import templates

    return templates.validate_filter(source)


NonBlank = Annotated[str, Field(pattern=r"\S")]
TemplateSource = Annotated[str, Field(min_length=1), AfterValidator(_check_template)]
Retries = Annotated[int, Field(ge=0, le=10)]


class AutomationSettings(BaseModel, extra="forbid", frozen=True):
    """`[automation]`: the limits on jobs and reminders that people make in chat."""

    jobs_per_person: int = Field(default=20, ge=0)
    reminders_per_person: int = Field(default=50, ge=0)
    chat_runs_per_day: int = Field(default=100, ge=1)


class WebhookSettings(VerificationSettings, frozen=True):
    """`[webhooks.NAME]`: one route. It says how senders are verified, what a delivery starts and where results go."""

    filter: Annotated[str, AfterValidator(_check_filter)] | None = None
    prompt: TemplateSource | None = None
    post: TemplateSource | None = None
    workflows: tuple[str, ...] = ()
    title: TemplateSource | None = None
    session_key: TemplateSource | None = None
    new_thread_after: Annotated[Seconds, Field(le=HISTORY_SECONDS)] = 7 * 86400
    agent: str | None = None
    attach_payload: bool = True
    may_be_silent: bool = False
    deliver_to: PlaceName | None = None
    wait: Annotated[Seconds, Field(le=600)] | None = None
    callback_url: HttpUrl | None = None
    callback_secret: SecretStr | None = None
    max_megabytes: float = Field(default=1, gt=0, le=25)
    max_pending: int = Field(default=1000, ge=1)
    keep: Annotated[Seconds, Field(le=HISTORY_SECONDS)] = 7 * 86400

    @model_validator(mode="after")
    def _check_key_combinations(self) -> Self:
        if self.post and (clash := self.model_fields_set & {"prompt", "workflows", "title", "may_be_silent"}):
            raise ValueError(f"post is sent as it is, with no model, so remove {' and '.join(sorted(clash))}")
        if self.post and not self.deliver_to:
            raise ValueError("post needs deliver_to")
        if bool(self.callback_url) != (self.callback_secret is not None):
            raise ValueError("callback_url and callback_secret go together, since every callback is signed")
        if self.callback_secret is not None:
            check_standard_secret(self.callback_secret, "callback_secret")
        return self


class JobSpec(JobSchedule, frozen=True):
    """A job's schedule and work, as stored in its row. Jobs from the config and from chat both have one."""

    prompt: NonBlank | None = None
    workflows: tuple[str, ...] = ()
    post: NonBlank | None = None
    input: str = ""
    deliver_to: str | None = None
    owner: Annotated[str, AfterValidator(_check_owner)] | None = None
    agent: str | None = None
    may_be_silent: bool | None = None
    runs_per_day: int | None = Field(default=None, ge=1)
    retries: Retries = 0
    backoff: Annotated[Seconds, Field(le=86400)] = 60

    @model_validator(mode="after")
    def _check_one_kind_of_work(self) -> Self:
        if sum(map(bool, (self.prompt, self.workflows, self.post))) != 1:
            raise ValueError("set either prompt, workflows or post")
        if self.post and not self.deliver_to:
            raise ValueError("post needs deliver_to")
        if self.input and not self.workflows:
            raise ValueError("input is for workflows; put it in the prompt")
        return self

    def to_stored_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class JobSettings(JobSpec, frozen=True):
    """`[jobs.NAME]`: a job from the config. Unlike a job from chat, it can post only in Slack or Matrix."""

    deliver_to: PlaceName | None = None


class StepSettings(BaseModel, extra="forbid", frozen=True):
    """One step of a workflow. Its agent, project and retries default to those of the workflow."""

    prompt: NonBlank
    name: str = Field(default="", max_length=80)
    agent: str | None = None
    project: str | None = None
    retries: Retries | None = None
    output_schema: JsonSchema | None = None


def _expand_short_step(written: Any) -> Any:
    """A step may be written as its prompt alone."""
    return {"prompt": written} if isinstance(written, str) else written


class WorkflowSettings(BaseModel, extra="forbid", frozen=True):
    """`[workflows.NAME]`: a sequence of prompts, each of which sees the outputs of those before it."""

    steps: tuple[Annotated[StepSettings, BeforeValidator(_expand_short_step)], ...] = Field(min_length=1, max_length=50)
    description: str = ""
    users: tuple[PersonPattern, ...] = ("*",)
    agent: str | None = None
    project: str | None = None
    retries: Retries = 0
    backoff: Annotated[Seconds, Field(le=86400)] = 10
    input_schema: JsonSchema | None = None
    output_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        names = [step.name or f"step {number}" for number, step in enumerate(self.steps, 1)]
        if duplicate := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two steps are named {duplicate!r}; rename one")
        if self.output_schema is not None and self.steps[-1].output_schema is not None:
            raise ValueError("the workflow's output is its last step's, so give only one of them an output_schema")
        return self


class AutomationConfig(FeatureConfig, frozen=True):
    """The automation feature's sections of threadhand.toml."""

    automation: AutomationSettings = AutomationSettings()
    webhooks: dict[Name, WebhookSettings] = Field(default={})
    jobs: dict[Name, JobSettings] = Field(default={})
    workflows: dict[Name, WorkflowSettings] = Field(default={})

    @property
    def triggers(self) -> dict[str, WebhookSettings | JobSettings]:
        """The routes and the jobs, by their keys in the config, such as "jobs.digest"."""
        routes = {f"webhooks.{name}": route for name, route in self.webhooks.items()}
        return {**routes, **{f"jobs.{name}": job for name, job in self.jobs.items()}}

    @field_validator("jobs")
    @classmethod
    def _apply_default_time_zone(cls, jobs: dict[str, JobSettings], info: ValidationInfo) -> dict[str, JobSettings]:
        """Give the config's top-level `timezone` to each job that has none of its own."""
        default = {"timezone": info.data.get("timezone", "UTC")}
        return {
            name: job if "timezone" in job.model_fields_set else job.model_copy(update=default)
            for name, job in jobs.items()
        }

    @model_validator(mode="after")
    def _check_workflow_names(self) -> Self:
        uses = [(f"{key}.workflows", name) for key, trigger in self.triggers.items() for name in trigger.workflows]
        check_names_exist("workflow", uses, self.workflows)
        for key, name in uses:
            if uses.count((key, name)) > 1:
                raise ValueError(f"{key}: {name!r} is there twice; list it once")
        return self
