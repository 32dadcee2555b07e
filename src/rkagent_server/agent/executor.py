"""Carry out the calls of one request: check, ask, run, and tell the truth about the result."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

from rkagent_server.agent.events import Action, Confirmation, Event, Running, Status
from rkagent_server.agent.settings import Settings
from rkagent_server.agent.stream import UNPARSED
from rkagent_server.agent.text import shorten, well_formed
from rkagent_server.agent.tools.process import OUTPUT_LIMIT
from rkagent_server.agent.tools.registry import CutShort, Entry, Risk, ToolError
from rkagent_server.agent.tools.shell import MAX_COMMANDS, SHELL
from rkagent_server.values.conversation import Json, ToolCall

DECLINED = "declined by user"
REPEATED = "repeated_call"
TOO_MANY_COMMANDS = "too_many_commands"
_NOT_WORTH_A_RETRY = ("invalid_arguments", "not_found", "cannot_start")


class Executor:
    def __init__(
        self,
        offered: Sequence[Entry],
        settings: Settings,
        show: Callable[[Event], None],
        confirm: Callable[[Confirmation], Awaitable[bool]],
    ) -> None:
        self._offered = {entry.name: entry for entry in offered}
        self._settings = settings
        self._show = show
        self._confirm = confirm
        self._seen: Counter[str] = Counter()
        self.commands_run = 0
        self.changes: list[Action] = []  # calls that were more than a read, declined ones too

    async def execute(self, call: ToolCall, *, after_output: bool) -> None:
        """Show exactly one Action for the call, even when cancelled."""
        started = time.monotonic()
        risk: Risk = "read"

        def finish(status: Status, output: str, code: str = "") -> None:
            if call.name == SHELL and status in ("failed", "refused"):
                output += self._advice_after_failed_command()
            seconds = round(time.monotonic() - started, 3)
            action = Action(call.name, call.arguments, status, _bounded(output), code, seconds)
            if risk != "read":
                self.changes.append(action)
            self._show(action)

        try:
            entry, risk = self._admit(call)
        except ToolError as error:
            return finish("refused", error.hint, error.code)

        try:
            allowed = await self._permitted(entry, call, risk, after_output)
        except asyncio.CancelledError:
            finish("declined", DECLINED, "declined")
            raise
        if not allowed:
            return finish("declined", DECLINED, "declined")

        self._show(Running(call.name, call.arguments))
        self.commands_run += call.name == SHELL
        started = time.monotonic()
        try:
            output = await _attempt(entry, call.arguments, entry.retries if risk == "read" else 0)
        except asyncio.CancelledError:
            finish(*_cut_short(risk, "Stopped while it ran."), "stopped")
            raise
        except CutShort as error:
            return finish(*_cut_short(risk, error.hint), error.code)
        except ToolError as error:
            return finish("failed", error.hint, error.code)
        return finish("ok", output)

    def _admit(self, call: ToolCall) -> tuple[Entry, Risk]:
        identity = _identity(call)
        self._seen[identity] += 1
        if self._seen[identity] > 1 + (0 if call.name == SHELL else self._settings.max_repeats):
            raise ToolError(REPEATED, "This call was already made. Use its result.")
        if (entry := self._offered.get(call.name)) is None:
            raise ToolError("unknown_tool", f"The tools are: {', '.join(self._offered)}.")
        if UNPARSED in call.arguments:
            raise ToolError("invalid_arguments", "The arguments are not a JSON object.")
        if call.name == SHELL and self.commands_run >= MAX_COMMANDS:
            raise ToolError(TOO_MANY_COMMANDS, f"At most {MAX_COMMANDS} commands may run.")
        return entry, entry.risk_of(call.arguments)

    async def _permitted(
        self, entry: Entry, call: ToolCall, risk: Risk, after_output: bool
    ) -> bool:
        steered = after_output and (risk == "change" or entry.network)
        if risk != "confirm" and not steered:
            return True
        if entry.name in self._settings.allow and entry.name != SHELL:
            return True
        return await self._confirm(Confirmation(call.name, call.arguments, risk != "confirm"))

    def _advice_after_failed_command(self) -> str:
        more = self.commands_run < MAX_COMMANDS and max(self._seen.values()) == 1
        return "\nTry a different command." if more and SHELL in self._offered else ""


async def _attempt(entry: Entry, arguments: Json, retries: int) -> str:
    for _ in range(retries):
        try:
            return await _run_once(entry, arguments)
        except ToolError as error:
            if error.code in _NOT_WORTH_A_RETRY:
                raise
    return await _run_once(entry, arguments)


async def _run_once(entry: Entry, arguments: Json) -> str:
    try:
        async with asyncio.timeout(entry.timeout):
            return await entry.function(arguments)
    except TimeoutError:
        raise CutShort("timeout", f"No result after {entry.timeout:g} s.") from None
    except ToolError:
        raise
    except PermissionError as error:
        raise ToolError("permission_denied", shorten(str(error), 200)) from None
    except (Exception, SystemExit) as error:  # a tool's own fault must not end the request
        raise ToolError("tool_error", shorten(f"{type(error).__name__}: {error}", 200)) from None


def _cut_short(risk: Risk, why: str) -> tuple[Status, str]:
    return ("failed", why) if risk == "read" else ("unknown", f"outcome unknown: {why}")


def _identity(call: ToolCall) -> str:
    if call.name == SHELL and isinstance(command := call.arguments.get("command"), str):
        return "$" + "".join(command.split())
    return json.dumps([call.name, call.arguments], sort_keys=True)


def _bounded(output: str) -> str:
    room = OUTPUT_LIMIT + 200  # a program's output is cut already, and followed by why
    return well_formed(output if len(output) <= room else output[:OUTPUT_LIMIT] + "\n[cut]")
