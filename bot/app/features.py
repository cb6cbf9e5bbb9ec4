"""The list of features. This is the only file outside a feature's folder that names the feature."""

from typing import Any

from bot.feature_api.feature import Feature
from bot.features.automation.feature import AutomationFeature
from bot.features.browser.feature import BrowserFeature
from bot.features.charts.feature import ChartsFeature
from bot.features.chat_tools.feature import ChatToolsFeature
from bot.features.coding.feature import CodingFeature
from bot.features.custom_tools.feature import CustomToolsFeature
from bot.features.exports.feature import ExportsFeature
from bot.features.gateways.feature import GatewaysFeature
from bot.features.knowledge.feature import KnowledgeFeature
from bot.features.mcp.feature import McpFeature
from bot.features.memory.feature import MemoryFeature
from bot.features.project_tools.feature import ProjectToolsFeature
from bot.features.remote_agents.feature import RemoteAgentsFeature
from bot.features.runners.feature import RunnersFeature
from bot.features.skills.feature import SkillsFeature
from bot.features.subagents.feature import SubagentsFeature
from bot.features.wasm.feature import WasmFeature
from bot.features.web_tools.feature import WebToolsFeature

FEATURES: list[type[Feature[Any]]] = [
    McpFeature,
    KnowledgeFeature,
    ProjectToolsFeature,
    RunnersFeature,
    CodingFeature,
    RemoteAgentsFeature,
    WasmFeature,
    BrowserFeature,
    CustomToolsFeature,
    ChatToolsFeature,
    SkillsFeature,
    WebToolsFeature,
    MemoryFeature,
    ChartsFeature,
    SubagentsFeature,
    ExportsFeature,
    AutomationFeature,
    GatewaysFeature,
]
"""In the order in which features are set up, their listeners are called, and `doctor` prints their checks."""
