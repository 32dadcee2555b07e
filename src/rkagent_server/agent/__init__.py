"""The agent behind `rkagent`. `tool` and `ToolError`, for tool files, are its whole Python API."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rkagent_server.agent.tools.functions import tool
    from rkagent_server.agent.tools.registry import ToolError

__all__ = ["ToolError", "tool"]


def __getattr__(name: str) -> object:
    # Late, because every `rkagent` command imports this package to build its flags.
    if name not in __all__:
        raise AttributeError(name)
    from rkagent_server.agent.tools import functions

    return getattr(functions, name)
