"""Gets each answer from its option or from the environment, or else by asking."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import typer

from agent.models.registry import DEMO
from agent.models.settings import UpstreamSettings
from bot.config import bare
from bot.starter import answers as checks
from bot.starter.answers import Answers
from bot.starter.writing import MATRIX_PASSWORD, SLACK_TOKENS
from channels.slack import manifest as manifests

_OPENAI = str(UpstreamSettings().base_url)


@dataclass(frozen=True)
class Interview:
    options: Mapping[str, str | None]
    """By their names on the command line."""
    env: Mapping[str, str]
    live: bool
    """Whether a person is there to be asked."""

    def hold(self, slack: bool | None) -> Answers:
        answers = Answers()
        self._model(answers)
        matrix = any(self.options[each] for each in ("--matrix-homeserver", "--matrix-user"))
        matrix = matrix or bool(self.env.get("MATRIX_HOMESERVER"))
        usual = not matrix or bool(self.env.get("SLACK_BOT_TOKEN"))
        if slack or (slack is None and self._confirm("Use Slack?", usual)):
            self._slack(answers)
        if matrix or self._confirm("Use Matrix?", False):
            self._matrix(answers)
        self._people(answers)
        self._say("Links for the console and for signing in need an address that people can open.")
        answers.public_url = self._ask("--public-url", "Public URL (Enter for none)", checks.url)
        return answers

    def _model(self, answers: Answers) -> None:
        self._say("With no model named, the bot uses a local Ollama, llama.cpp or LM Studio, or else a demo.")
        needed, named = bool(self.options["--base-url"]), self.env.get("THREADHAND_MODEL")
        question = "Model" if needed or named else "Model (Enter for none)"
        answers.model = self._ask("--model", question, checks.model, named, needed=needed)
        if answers.model in ("", DEMO):
            return
        usual = self.env.get("OPENAI_BASE_URL") or _OPENAI
        answers.base_url = self._ask("--base-url", "Its server's base URL", checks.url, usual)
        # A key that is set for one server must not be sent to another.
        variable = "OPENAI_API_KEY" if answers.base_url == usual.rstrip("/") else "MODEL_API_KEY"
        if (key := self._secret(variable, "Its API key", str)) or answers.base_url == _OPENAI:
            answers.key_variable, answers.secrets[variable] = variable, key

    def _slack(self, answers: Answers) -> None:
        answers.slack = True
        written = manifests.manifest("Threadhand", "/hand", None, agent_pane=False)
        typer.echo(f"\nThe Slack app's manifest:\n\n{json.dumps(written)}")
        typer.echo(f"\nThis link creates the app from it:\n\n{manifests.creation_link(written)}\n")
        typer.echo("Under Basic Information, make an app-level token (xapp-) with the scope connections:write.")
        typer.echo("Under OAuth & Permissions, install the app and copy the bot token (xoxb-).")
        for key, prefix in (("app_token", "xapp-"), ("bot_token", "xoxb-")):
            variable, check = SLACK_TOKENS[key], partial(checks.token, prefix)
            answers.secrets[variable] = self._secret(variable, f"The {prefix} token", check)

    def _matrix(self, answers: Answers) -> None:
        self._say("The bot needs a Matrix account of its own.")
        server, user = self.env.get("MATRIX_HOMESERVER"), self.env.get("MATRIX_USER_ID")
        answers.homeserver = self._ask("--matrix-homeserver", "Homeserver URL", checks.homeserver, server, needed=True)
        answers.matrix_user = self._ask("--matrix-user", "The bot's id", checks.matrix_id, user, needed=True)
        answers.secrets[MATRIX_PASSWORD] = self._secret(MATRIX_PASSWORD, "Its password", str)

    def _people(self, answers: Answers) -> None:
        self._say("An admin is a Slack member id (profile > Copy member ID), or a Matrix id such as @ana:example.org.")
        answers.admin = self._ask("--admin", "First admin (Enter for none)", checks.admin)
        if not (answers.homeserver or self.options["--users"]):
            return
        self._say("slack:* is the workspace's full members, and matrix:*:example.org all on that server.")
        usual = self.env.get("THREADHAND_USERS") or "slack:*" * answers.slack
        check = partial(checks.users_for, answers)
        # The whole homeserver is never the default, because the homeserver may be open to the public.
        needed = bool(answers.homeserver) and not answers.admin.startswith("matrix:")
        if self.live and self.options["--users"] is None:
            answers.users = _until_sound("Who else may use the bot", check, usual, needed=needed)
        else:
            answers.users = _checked("--users", check, bare(self.options["--users"] or usual), needed=needed)

    def _say(self, text: str) -> None:
        if self.live:
            typer.secho(f"\n{text}", dim=True)

    def _confirm(self, question: str, usual: bool) -> bool:
        return typer.confirm(f"\n{question}", default=usual) if self.live else usual

    def _ask(
        self, option: str, question: str, check: Callable[[str], str], usual: str | None = None, *, needed: bool = False
    ) -> str:
        if (given := self.options[option]) is None and self.live:
            return _until_sound(question, check, usual or "", needed=needed)
        if not (text := bare((usual or "") if given is None else given)) and needed:
            raise typer.BadParameter("it is needed too.", param_hint=option)
        return _checked(option, check, text)

    def _secret(self, variable: str, question: str, check: Callable[[str], str]) -> str:
        """Never from an option, which the process list and the shell's history would show."""
        known = self.env.get(variable, "").strip()
        if not self.live:
            return _checked(variable, check, known)
        enter = f"keeps {variable}" if known else "skips it"
        return _until_sound(f"{question} (hidden; Enter {enter})", check, known, hidden=True)


def _checked(source: str, check: Callable[[str], str], text: str, *, needed: bool = False) -> str:
    try:
        return check(text) if text or needed else ""
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint=source) from None


def _until_sound(
    question: str, check: Callable[[str], str], usual: str, *, needed: bool = False, hidden: bool = False
) -> str:
    while True:
        default = usual or (None if needed else "")
        text = typer.prompt(question, default=default, show_default=bool(usual) and not hidden, hide_input=hidden)
        try:
            return check(bare(text)) if bare(text) or needed else ""
        except ValueError as error:
            typer.secho(f"  {str(error)[0].upper()}{str(error)[1:]}.", fg="red")
