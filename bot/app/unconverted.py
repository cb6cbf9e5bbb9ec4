"""A temporary view of the runtime under its old names."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class OldView:
    """Temporary: `app.wiring`, `app.services` and `app.wirer` for the code that still uses them."""

    app: Any

    def __getattr__(self, name: str) -> Any:
        runtime = self.app.runtime
        renamed = {
            "setup": runtime.turn_services,
            "agent_registry": runtime.core.agents,
            "operators": runtime.core.admin_notifier,
            "sights": runtime.access_scopes,
            "commands": runtime.registry.commands,
            "console_url": runtime.config.url,
            "model": runtime.core.agents.agents["default"].model.label,
        }
        if name in renamed:
            return renamed[name]
        owners = (runtime, runtime.core, runtime.config)
        return getattr(next(each for each in owners if hasattr(each, name)), name)
