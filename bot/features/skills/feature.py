"""Registers skills: their folders and the tool `load_skill`."""

from collections.abc import Mapping

from bot.config.base import Config
from bot.config.folder_guard import FolderAccess, FolderUse
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.skills.loader import MOUNT, Skill, find_skills
from bot.features.skills.settings import SkillsConfig
from bot.features.skills.tools import skill_tool

_CONFIG_KEY = "skills.paths"


class SkillsFeature(Feature[SkillsConfig]):
    """Finds the skills at the start and at each reload, and shows them to the model and to sandboxed shells."""

    config_model = SkillsConfig

    def __init__(self) -> None:
        self._skills: Mapping[str, Skill] = {}
        """The skills that `folders` last found. `setup` offers only these, since only their folders were checked."""

    def folders(self, settings: SkillsConfig, config: Config) -> list[FolderUse]:
        """Search for the skills, remember them for `setup`, and return their folders."""
        paths = [config.resolve_path(path) for path in settings.skills.paths]
        self._skills = find_skills(paths)
        is_default = "paths" not in settings.skills.model_fields_set
        search_paths = [
            FolderUse(key=_CONFIG_KEY, path=path, access=FolderAccess.PROTECT, label="the skills", optional=is_default)
            for path in paths
        ]
        skill_folders = [
            FolderUse(key=_CONFIG_KEY, path=skill.folder, access=FolderAccess.READ, mount=f"{MOUNT}/{name}")
            for name, skill in self._skills.items()
        ]
        return search_paths + skill_folders

    async def setup(self, settings: SkillsConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        if self._skills:
            registry.add_tools([skill_tool(self._skills)], rank=50)
