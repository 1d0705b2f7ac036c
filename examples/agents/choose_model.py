"""The examples run on a script, and so need no key, unless TOOLCELL_MODEL names a real model:

TOOLCELL_MODEL=openai:MODEL OPENAI_API_KEY=... python examples/agents/three_languages.py
"""

import os

from toolcell import ScriptedModel
from toolcell.models import Model


def real_or_scripted(*script) -> Model | str:
    return os.environ.get("TOOLCELL_MODEL") or ScriptedModel(*script)
