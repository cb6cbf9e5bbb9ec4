"""The list of features. This is the only file outside a feature's folder that names the feature."""

from typing import Any

from bot.app.unconverted import UnconvertedFolders
from bot.feature_api.feature import Feature
from bot.features.automation.feature import AutomationFeature
from bot.features.chat_tools.feature import ChatToolsFeature
from bot.features.coding.feature import CodingFeature
from bot.features.custom_tools.feature import CustomToolsFeature
from bot.features.exports.feature import ExportsFeature
from bot.features.gateways.feature import GatewaysFeature
from bot.features.mcp.feature import McpFeature
from bot.features.memory.feature import MemoryFeature
from bot.features.project_tools.feature import ProjectToolsFeature
from bot.features.remote_agents.feature import RemoteAgentsFeature
from bot.features.runners.feature import RunnersFeature
from bot.features.subagents.feature import SubagentsFeature
from bot.features.wasm.feature import WasmFeature

FEATURES: list[type[Feature[Any]]] = [
    McpFeature,
    #
    # KnowledgeFeature
    #
    ProjectToolsFeature,
    #
    RunnersFeature,
    #
    CodingFeature,
    #
    RemoteAgentsFeature,
    #
    WasmFeature,
    #
    # BrowserFeature
    #
    CustomToolsFeature,
    #
    ChatToolsFeature,
    #
    UnconvertedFolders,  # SkillsFeature
    #
    # WebToolsFeature
    #
    MemoryFeature,
    #
    # ChartsFeature
    #
    SubagentsFeature,
    #
    ExportsFeature,
    #
    AutomationFeature,
    #
    GatewaysFeature,
]
"""In the order in which features are set up, their listeners are called, and `doctor` prints their checks."""
