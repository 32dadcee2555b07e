"""Whether a call may run: is it valid, is it new, and must a person agree to it first?"""

from collections import Counter
from collections.abc import Sequence

from rkagent_server.agent.model import UNPARSED
from rkagent_server.agent.settings import Settings
from rkagent_server.agent.tools.by_name import traits_of
from rkagent_server.agent.tools.registry import Entry, Risk, ToolError
from rkagent_server.values.conversation import ToolCall

REPEATED = "repeated_call"
TOO_MANY_COMMANDS = "too_many_commands"


class Gate:
    """Judges the calls of one request, and counts them."""

    def __init__(self, offered: Sequence[Entry], settings: Settings) -> None:
        self._offered = {entry.name: entry for entry in offered}
        self._settings = settings
        self._seen: Counter[tuple[str, str]] = Counter()
        self.runs: Counter[str] = Counter()

    def admit(self, call: ToolCall) -> tuple[Entry, Risk]:
        """The call's tool and its risk. A call that may not start is a ToolError."""
        entry = self._offered.get(call.name)
        traits = entry.traits if entry else traits_of(call.name)
        identity = call.name, traits.identity(call.arguments)
        self._seen[identity] += 1
        if self._seen[identity] > 1 + (self._settings.max_repeats if traits.may_repeat else 0):
            raise ToolError(REPEATED, "This call was already made. Use its result.")
        if entry is None:
            raise ToolError("unknown_tool", f"The tools are: {', '.join(self._offered)}.")
        if UNPARSED in call.arguments:
            raise ToolError("invalid_arguments", "The arguments are not a JSON object.")
        if self.is_spent(entry):
            raise ToolError(TOO_MANY_COMMANDS, f"At most {traits.max_runs} commands may run.")
        return entry, entry.risk_of(call.arguments)

    def needs_confirmation(self, entry: Entry, risk: Risk, after_output: bool) -> bool:
        steered = after_output and (risk == "change" or entry.network)
        allowed = entry.name in self._settings.allow and entry.traits.may_be_allowed
        return (risk == "confirm" or steered) and not allowed

    def is_spent(self, entry: Entry) -> bool:
        return self.runs[entry.name] >= entry.traits.max_runs

    def advice_after_failure(self, tool: str) -> str:
        """The tool's own advice, while another try could still run."""
        entry = self._offered.get(tool)
        if entry is None or self.is_spent(entry) or max(self._seen.values()) > 1:
            return ""
        return entry.traits.retry_advice
