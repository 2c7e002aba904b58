"""An operator made of a folder of templates: `standfast run FOLDER`."""

from standfast.controllers.templates.controller import operator_for
from standfast.controllers.templates.kind import ClusterTemplateConfig, TemplateConfig

__all__ = ["ClusterTemplateConfig", "TemplateConfig", "operator_for"]
