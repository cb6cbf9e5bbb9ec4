"""Registers the chat tools and the expansion of links."""

from bot.config.declarations import FeatureConfig, FeatureDeclarations
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.chat_tools.links import LinkExpander
from bot.features.chat_tools.post_tool import PostMessageTool
from bot.features.chat_tools.read_tools import ChatReadTools
from bot.features.chat_tools.recipients import RecipientFinder


class ChatToolsFeature(Feature[FeatureConfig]):
    """Lets agents read, search and post in Slack and Matrix, and follow links to other threads."""

    @classmethod
    def declare(cls, settings: FeatureConfig) -> FeatureDeclarations:
        return FeatureDeclarations(tool_groups={"chat": ("read_channel", "search_messages", "post_message")})

    async def setup(self, settings: FeatureConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        if not core.places.history_readers:
            return  # No chat platform is configured.
        core_settings = core.config.settings
        answer_receiving_senders = {
            sender for declared in core_settings.declarations for sender in declared.answer_receiving_senders
        }
        read_tools = ChatReadTools(core.places, core_settings.timezone, answer_receiving_senders)
        post_tool = PostMessageTool(
            db=core.db,
            dispatcher=core.dispatcher,
            places=core.places,
            recipients=RecipientFinder(core.directory, core_settings.people),
            place_settings=core_settings.places,
        )
        registry.add_tools([*read_tools.tools(), post_tool.tool()], rank=40)
        registry.add_message_expander(LinkExpander(core.places, core_settings.timezone, core.agents, core.policy))
