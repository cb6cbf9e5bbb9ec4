"""`SetupWizard`: collects the answers for `threadhand init`."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import typer

from agent.llm.registry import DEMO
from agent.llm.settings import UpstreamSettings
from bot.cli.init.answers import (
    SetupAnswers,
    validate_admin,
    validate_homeserver,
    validate_matrix_id,
    validate_model,
    validate_token,
    validate_url,
    validate_users_for_platforms,
)
from bot.cli.init.config_writer import MATRIX_PASSWORD_VARIABLE, SLACK_TOKEN_VARIABLES
from bot.config.environment import strip_quotes
from channels.slack.manifest import build_manifest, creation_link

_Validator = Callable[[str], str]

_OPENAI_URL = str(UpstreamSettings().base_url)


@dataclass(frozen=True)
class SetupWizard:
    """Gets each answer from its command-line option, or else by asking. The environment supplies the defaults."""

    options: Mapping[str, str | None]
    """The values of the options by their names, such as "--model". None means that an option was not given."""
    env: Mapping[str, str]
    interactive: bool
    """Whether a person is there to be asked."""

    def run(self, slack: bool | None) -> SetupAnswers:
        """Collect all answers. `slack` is the option `--slack` or `--no-slack`, or None if neither was given."""
        answers = SetupAnswers()
        self._ask_about_model(answers)
        matrix = (
            self.options["--matrix-homeserver"] or self.options["--matrix-user"] or self.env.get("MATRIX_HOMESERVER")
        )
        if slack is None:
            slack = self._confirm("Use Slack?", default=not matrix or bool(self.env.get("SLACK_BOT_TOKEN")))
        if slack:
            self._ask_about_slack(answers)
        if matrix or self._confirm("Use Matrix?", default=False):
            self._ask_about_matrix(answers)
        self._ask_about_people(answers)
        self._explain("Links for the console and for signing in need an address that people can open.")
        answers.public_url = self._ask("--public-url", "Public URL (Enter for none)", validate_url)
        return answers

    def _ask_about_model(self, answers: SetupAnswers) -> None:
        self._explain("With no model named, the bot uses a local Ollama, llama.cpp or LM Studio, or else a demo.")
        required = bool(self.options["--base-url"])
        from_env = self.env.get("THREADHAND_MODEL")
        question = "Model" if required or from_env else "Model (Enter for none)"
        answers.model = self._ask("--model", question, validate_model, from_env, required=required)
        if answers.model in ("", DEMO):
            return
        default = self.env.get("OPENAI_BASE_URL") or _OPENAI_URL
        answers.base_url = self._ask("--base-url", "Its server's base URL", validate_url, default)
        # A key that is set for one server must not be sent to another.
        variable = "OPENAI_API_KEY" if answers.base_url == default.rstrip("/") else "MODEL_API_KEY"
        key = self._ask_secret(variable, "Its API key", str)
        if key or answers.base_url == _OPENAI_URL:
            answers.key_variable = variable
            answers.secrets[variable] = key

    def _ask_about_slack(self, answers: SetupAnswers) -> None:
        answers.slack = True
        manifest = build_manifest("Threadhand", "/hand", None, agent_pane=False)
        typer.echo(f"\nThe Slack app's manifest:\n\n{json.dumps(manifest)}")
        typer.echo(f"\nThis link creates the app from it:\n\n{creation_link(manifest)}\n")
        typer.echo("Under Basic Information, make an app-level token (xapp-) with the scope connections:write.")
        typer.echo("Under OAuth & Permissions, install the app and copy the bot token (xoxb-).")
        for key, prefix in (("app_token", "xapp-"), ("bot_token", "xoxb-")):
            variable = SLACK_TOKEN_VARIABLES[key]
            validate = partial(validate_token, prefix)
            answers.secrets[variable] = self._ask_secret(variable, f"The {prefix} token", validate)

    def _ask_about_matrix(self, answers: SetupAnswers) -> None:
        self._explain("The bot needs a Matrix account of its own.")
        server = self.env.get("MATRIX_HOMESERVER")
        user = self.env.get("MATRIX_USER_ID")
        answers.homeserver = self._ask(
            "--matrix-homeserver", "Homeserver URL", validate_homeserver, server, required=True
        )
        answers.matrix_user = self._ask("--matrix-user", "The bot's id", validate_matrix_id, user, required=True)
        answers.secrets[MATRIX_PASSWORD_VARIABLE] = self._ask_secret(MATRIX_PASSWORD_VARIABLE, "Its password", str)

    def _ask_about_people(self, answers: SetupAnswers) -> None:
        self._explain(
            "An admin is a Slack member id (profile > Copy member ID), or a Matrix id such as @ana:example.org."
        )
        answers.admin = self._ask("--admin", "First admin (Enter for none)", validate_admin)
        if not (answers.homeserver or self.options["--users"]):
            return
        self._explain("slack:* is the workspace's full members, and matrix:*:example.org all on that server.")
        default = self.env.get("THREADHAND_USERS") or ("slack:*" if answers.slack else "")
        validate = partial(validate_users_for_platforms, answers)
        # The whole homeserver is never the default, because the homeserver may be open to the public.
        required = bool(answers.homeserver) and not answers.admin.startswith("matrix:")
        if self.interactive and self.options["--users"] is None:
            answers.users = _prompt_until_valid("Who else may use the bot", validate, default, required=required)
        else:
            answers.users = _validate_option(
                "--users", validate, strip_quotes(self.options["--users"] or default), required=required
            )

    def _explain(self, text: str) -> None:
        if self.interactive:
            typer.secho(f"\n{text}", dim=True)

    def _confirm(self, question: str, default: bool) -> bool:
        return typer.confirm(f"\n{question}", default=default) if self.interactive else default

    def _ask(
        self, option: str, question: str, validate: _Validator, default: str | None = None, *, required: bool = False
    ) -> str:
        given = self.options[option]
        if given is None and self.interactive:
            return _prompt_until_valid(question, validate, default or "", required=required)
        text = strip_quotes((default or "") if given is None else given)
        if required and not text:
            raise typer.BadParameter("it is needed too.", param_hint=option)
        return _validate_option(option, validate, text)

    def _ask_secret(self, variable: str, question: str, validate: _Validator) -> str:
        """Get a secret. No option takes one, because the process list and the shell's history would show it."""
        known = self.env.get(variable, "").strip()
        if not self.interactive:
            return _validate_option(variable, validate, known)
        enter = f"keeps {variable}" if known else "skips it"
        return _prompt_until_valid(f"{question} (hidden; Enter {enter})", validate, known, hidden=True)


def _validate_option(source: str, validate: _Validator, text: str, *, required: bool = False) -> str:
    try:
        return validate(text) if text or required else ""
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint=source) from None


def _prompt_until_valid(
    question: str, validate: _Validator, default: str, *, required: bool = False, hidden: bool = False
) -> str:
    while True:
        text = typer.prompt(
            question,
            default=None if required and not default else default,  # With None, an empty answer is not accepted.
            show_default=bool(default) and not hidden,
            hide_input=hidden,
        )
        try:
            return validate(strip_quotes(text)) if strip_quotes(text) or required else ""
        except ValueError as error:
            typer.secho(f"  {str(error)[0].upper()}{str(error)[1:]}.", fg="red")
