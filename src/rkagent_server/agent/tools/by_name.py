"""A tool's traits where only its name is at hand, as in an event, a memory or a trace."""

import json

from rkagent_server.agent.text import exact
from rkagent_server.agent.tools import shell
from rkagent_server.agent.tools.registry import Traits
from rkagent_server.values.conversation import Json


def traits_of(tool: str) -> Traits:
    return shell.TRAITS if tool == shell.NAME else Traits()


def call_label(tool: str, arguments: Json) -> str:
    """A call on one line, as a person sees and approves it."""
    values = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return exact(traits_of(tool).label(arguments) or f"{tool}({', '.join(values)})")
