"""Models, and what it takes to write one."""

from ._agents.types.core import Model, ModelRequest
from ._agents.types.results import ModelReply
from ._models.anthropic import AnthropicModel
from ._models.openai import OpenAIModel

__all__ = ["AnthropicModel", "Model", "ModelReply", "ModelRequest", "OpenAIModel"]
