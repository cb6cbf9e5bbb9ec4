"""The list of features. This is the only file outside a feature's folder that names the feature."""

from pkgutil import resolve_name
from typing import Any

from bot.feature_api.feature import Feature

# The order is that in which features are set up, their listeners are called, and `doctor` prints their checks.
_FEATURE_CLASSES = [
    "bot.features.mcp.feature:McpFeature",
    "bot.features.knowledge.feature:KnowledgeFeature",
    "bot.features.project_tools.feature:ProjectToolsFeature",
    "bot.features.runners.feature:RunnersFeature",
    "bot.features.coding.feature:CodingFeature",
    "bot.features.remote_agents.feature:RemoteAgentsFeature",
    "bot.features.wasm.feature:WasmFeature",
    "bot.features.browser.feature:BrowserFeature",
    "bot.features.custom_tools.feature:CustomToolsFeature",
    "bot.features.chat_tools.feature:ChatToolsFeature",
    "bot.features.skills.feature:SkillsFeature",
    "bot.features.web_tools.feature:WebToolsFeature",
    "bot.features.memory.feature:MemoryFeature",
    "bot.features.charts.feature:ChartsFeature",
    "bot.features.subagents.feature:SubagentsFeature",
    "bot.features.exports.feature:ExportsFeature",
    "bot.features.automation.feature:AutomationFeature",
    "bot.features.gateways.feature:GatewaysFeature",
]

FEATURES: list[type[Feature[Any]]] = [resolve_name(name) for name in _FEATURE_CLASSES]
