"""Registers the custom tools feature: one tool for each `[tools.NAME]` of the config."""

from agent.sandbox import programs
from agent.util.secret_redactor import SecretRedactor
from bot.config.base import Config, StartError
from bot.config.declarations import FeatureDeclarations
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.custom_tools.settings import CustomToolsConfig
from bot.features.custom_tools.tools import build_custom_tool


class CustomToolsFeature(Feature[CustomToolsConfig]):
    """Lets an operator give the agent a tool that sends an HTTP request or runs a command, without writing code."""

    config_model = CustomToolsConfig
    template_sections = ("tools",)

    @classmethod
    def declare(cls, settings: CustomToolsConfig) -> FeatureDeclarations:
        return FeatureDeclarations(
            free_form_values={"tools": {name: tool.template_fields for name, tool in settings.tools.items()}},
            variables={variable.name: variable.value for variable in settings.tool_variables if variable.value},
        )

    def validate(self, settings: CustomToolsConfig, config: Config) -> None:
        for name, tool in settings.tools.items():
            env = {key: value.outline for key, value in tool.env.items()}
            if tool.command and not programs.find(tool.command[0][0].outline, config.folder, env):
                raise StartError(
                    f"tools.{name}.command[1]: there is no such program, or it is not executable; install it, or give "
                    'its path from the config\'s folder, as in ["./deploy.sh", "first argument"]'
                )

    async def setup(self, settings: CustomToolsConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        redactor = SecretRedactor(core.config.secrets, settings.tool_variables)
        for name, tool_settings in settings.tools.items():
            tool = build_custom_tool(name, tool_settings, core.config.folder, redactor, core.file_reader)
            registry.add_tools([tool], rank=20, config_key=f"tools.{name}")
