"""`CommandTemplate`: a custom tool's command, which is checked when the config loads and filled in for each call.

The checks keep a value from being run as code or read as an option.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from agent.tools.declared_parameters import DeclaredParameters, bad_value_error, config_error, expand_values
from agent.util.config_templates import ConfigTemplate, ParameterValues, Placeholder, as_text, walk_leaves
from bot.features.custom_tools import script_detection

ArgumentGroup = tuple[ConfigTemplate, ...]
"""Arguments that are left out together, or repeated together."""

_VARIABLES_THAT_RUN_CODE = (
    r"PATH|ENV|BASH_ENV|SHELLOPTS|PS4|(LD|DYLD)_\w+|PYTHON(PATH|HOME)|NODE_OPTIONS|PERL5\w+|RUBYOPT|\w+_COMMAND"
)
_HOW_TO_PASS_DATA = 'pass it after the script, as in ["sh", "-c", \'echo "$1"\', "sh", "{name}"], or in env'


@dataclass(frozen=True)
class FilledCommand:
    """The arguments and the environment variables of one call."""

    arguments: Sequence[str]
    env: Mapping[str, str]


@dataclass(frozen=True)
class CommandTemplate:
    """A program's arguments and environment variables, with placeholders for a call's values."""

    groups: tuple[ArgumentGroup, ...]
    env: Mapping[str, ConfigTemplate]
    parameters: DeclaredParameters

    def check(self) -> None:
        """Raise a config error if any placeholder stands where a value could change what is run."""
        program = self.groups[0]
        if not program[0].outline or _placeholder_names(program):
            raise config_error(("command", 0), "must be the program, with no placeholder; write it out")
        self._check_arguments()
        for index in range(len(self.groups)):
            self._check_optional_group(index)
        for name, value in self.env.items():
            if value.placeholder_names and re.fullmatch(_VARIABLES_THAT_RUN_CODE, name):
                raise config_error(("env", name), "a placeholder here would choose what is run; write it out")

    def _check_arguments(self) -> None:
        arguments = [(("command", index), argument) for index, group in enumerate(self.groups) for argument in group]
        words = [argument.outline for _, argument in arguments]
        run_as_code = set(script_detection.code_positions(words))
        joined_into_script = set(script_detection.joined_positions(words))
        for position, (key, argument) in enumerate(arguments):
            has_free_text = any(self.parameters[name].is_free_text for name in argument.placeholder_names)
            if argument.placeholder_names and position in run_as_code:
                raise config_error(
                    key, f"a placeholder here would be run as a program or a script; {_HOW_TO_PASS_DATA}"
                )
            if has_free_text and position in joined_into_script:
                raise config_error(key, "the program would run this as part of a script; give the parameter an enum")
            if has_free_text and re.match(r"-[^=]*\0", words[position]):
                raise config_error(key, 'a value could change this option; write "--option={name}" or "-o", "{name}"')

    def _check_optional_group(self, index: int) -> None:
        """Check that leaving a group out, or repeating it, does not change the meaning of the other arguments."""
        key = ("command", index)
        group = self.groups[index]
        names = _placeholder_names(group)
        name = next((name for name in names if self.parameters[name].is_optional_or_list), None)
        if not name:
            return
        if len(names) > 1:
            raise config_error(key, f"{{{name}}} is optional or a list, so it can't be with another; give it a default")
        choices = self.parameters[name].enum if group[0].is_single_placeholder else None
        earlier_words = [argument.outline for earlier in self.groups[:index] for argument in earlier]
        begins_with_option = all(re.match(r"-(?!-$)", as_text(word)) for word in choices or [group[0].outline])
        if begins_with_option and "--" not in earlier_words:
            return
        is_last = index == len(self.groups) - 1
        follows_option = len(self.groups[index - 1]) == 1 and _may_take_a_value(earlier_words[-1])
        if not is_last or follows_option:
            raise config_error(
                key,
                f"without {{{name}}}, or with several, the other arguments would change their meaning; "
                f'write "--option={{{name}}}" or ["--option", "{{{name}}}"], or put it last after "--"',
            )

    def fill(self, values: ParameterValues) -> FilledCommand:
        """Return the command for a call. Raises `ToolError` if a value can't be passed safely."""
        for key, value in walk_leaves(values):
            if "\0" in as_text(value):
                raise bad_value_error(str(key[0]), "a command can't hold a NUL character")
        env = {
            name: template.fill(env_values)
            for name, template in self.env.items()
            for env_values in expand_values(template.placeholder_names, values)
        }
        return FilledCommand(list(self._fill_arguments(values)), env)

    def _fill_arguments(self, values: ParameterValues) -> Iterator[str]:
        options_have_ended = False
        for group in self.groups:
            for group_values in expand_values(_placeholder_names(group), values):
                for argument in group:
                    if not options_have_ended:
                        self._refuse_option_injection(argument, group_values)
                    if not argument.placeholder_names:
                        # A fixed word after `--` may be another program, with options of its own.
                        options_have_ended = argument.outline == "--"
                    yield argument.fill(group_values)

    def _refuse_option_injection(self, argument: ConfigTemplate, values: ParameterValues) -> None:
        for position, part in enumerate(argument.parts):
            if isinstance(part, Placeholder) and not self.parameters[part.name].enum:
                before = ConfigTemplate(argument.parts[:position]).fill(values)
                rest = ConfigTemplate(argument.parts[position:]).fill(values)
                if not before and rest.startswith("-"):
                    raise bad_value_error(part.name, "an argument that begins with - would pass for an option")
                if before[-1:] in ("", "=") and rest.startswith("@"):
                    raise bad_value_error(part.name, "some programs read the file that follows an @")


def _placeholder_names(group: ArgumentGroup) -> list[str]:
    return list(dict.fromkeys(name for argument in group for name in argument.placeholder_names))


def _may_take_a_value(word: str) -> bool:
    """Return whether a word is an option that could take the next argument as its value."""
    return bool(re.fullmatch(r"--?[^-=][^=]*", word))
