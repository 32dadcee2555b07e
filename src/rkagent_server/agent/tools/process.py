"""Run programs through posix_spawn. A fork would need room for a copy of this process."""

import asyncio
import contextlib
import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rkagent_server.agent.tools.registry import CutShort, ToolError

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin:/system/bin"
OUTPUT_LIMIT = 4096
Argv = Sequence[str]

_launched: set[int] = set()


@dataclass(frozen=True)
class Finished:
    status: int
    output: str
    killed: str = ""  # why, when we ended it

    def text(self, hint_length: int = 300) -> str:
        """The output of a run that went well. Raise ToolError for any other."""
        hint = self.output[-hint_length:]
        if "Traceback (most recent call last)" in self.output:
            hint = hint.rpartition("\n")[2]
        if self.killed:
            raise CutShort("killed", f"{self.killed}.\n{hint}".strip())
        if self.status:
            raise ToolError(f"exit_{self.status}", hint or "It printed nothing.")
        return self.output


def scrubbed_environment(*keep: str) -> dict[str, str]:
    kept = {name: os.environ[name] for name in ("HOME", "TZ", *keep) if name in os.environ}
    return {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **kept}


def session_environment() -> dict[str, str]:
    """For programs that we chose, which need the user's session: all but our own settings."""
    return {name: value for name, value in os.environ.items() if not name.startswith("RKAGENT_")}


def locate(name: str, path: str | None, missing: str = "") -> str:
    """Find a program on `path`, or raise ToolError with the hint `missing`."""
    if program := shutil.which(name, path=path):
        return program
    raise ToolError("not_found", missing or f"{name} is not installed.")


async def run(
    pipeline: Sequence[Argv],
    environment: Mapping[str, str],
    seconds: float | None = None,
    limit: int = OUTPUT_LIMIT,
) -> Finished:
    """Run programs, given by absolute path, each feeding the next.

    However this ends, cancellation included, nothing in their process groups outlives it.
    """
    pids: list[int] = []
    output = bytearray()
    killed = ""
    reader, writer = os.pipe()
    try:
        try:
            _start(pipeline, environment, writer, pids)
        finally:
            os.close(writer)
        async with asyncio.timeout(seconds):
            await _collect(reader, output, limit)
            if len(output) > limit:
                killed = f"Killed after {limit} bytes of output"
            else:
                await _exited(pids)
    except TimeoutError:
        killed = f"Killed after {seconds:g} s"
    finally:
        os.close(reader)
        statuses = await _kill_and_reap(pids)
    # A stage that died because `head` had read enough did not fail.
    failures = [status for status in statuses if status not in (0, 128 + signal.SIGPIPE)]
    text = output[:limit].decode(errors="replace").replace("\0", "").strip("\n").rstrip()
    return Finished(failures[0] if failures else 0, text, killed)


async def launch(argv: Argv, environment: Mapping[str, str]) -> None:
    """Start an app that stays open. Raise ToolError if it fails at once."""
    _reap_launched()
    pid = _spawn(argv, environment, None, None, None)
    _launched.add(pid)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.3):
            await _exited([pid])
        _launched.discard(pid)
        if status := _exit_status(os.waitpid(pid, 0)[1]):
            raise ToolError(f"exit_{status}", "The app quit as it started.")


def _start(
    pipeline: Sequence[Argv], environment: Mapping[str, str], output: int, pids: list[int]
) -> None:
    with contextlib.ExitStack() as pipes:
        source = None
        for argv in pipeline[:-1]:
            following, sink = os.pipe()
            pipes.callback(os.close, following)
            pipes.callback(os.close, sink)
            pids.append(_spawn(argv, environment, source, sink, output))
            source = following
        pids.append(_spawn(pipeline[-1], environment, source, output, output))


def _spawn(argv: Argv, environment: Mapping[str, str], *streams: int | None) -> int:
    actions = [
        (os.POSIX_SPAWN_OPEN, target, os.devnull, os.O_RDWR, 0)
        if source is None
        else (os.POSIX_SPAWN_DUP2, source, target)
        for target, source in enumerate(streams)
    ]
    try:
        return os.posix_spawn(
            argv[0],
            list(argv),
            environment,
            file_actions=actions,
            setsid=True,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # or Python's ignoring them is passed on
        )
    except OSError as error:
        raise ToolError("cannot_start", f"{argv[0]}: {error.strerror}") from None


async def _collect(descriptor: int, output: bytearray, limit: int) -> None:
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    os.set_blocking(descriptor, False)
    loop.add_reader(descriptor, readable.set)
    try:
        while len(output) <= limit:
            await readable.wait()
            readable.clear()
            with contextlib.suppress(BlockingIOError):
                if not (data := os.read(descriptor, limit + 1 - len(output))):
                    return
                output += data
    finally:
        loop.remove_reader(descriptor)


async def _exited(pids: Sequence[int]) -> None:
    """Wait without reaping: while its leader is a zombie, a group's id cannot be reused.

    This polls because the 4.19 kernel of many boards has no pidfd.
    """
    delay = 0.001
    for pid in pids:
        while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            await asyncio.sleep(delay)
            delay = min(delay * 2, 0.05)


async def _kill_and_reap(pids: Sequence[int]) -> list[int]:
    _reap_launched()
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    try:
        async with asyncio.timeout(1):
            await _exited(pids)
    except TimeoutError:  # stuck in the kernel, as `df` is on a dead mount
        _launched.update(pids)
        return [128 + signal.SIGKILL]
    return [_exit_status(os.waitpid(pid, 0)[1]) for pid in pids]


def _reap_launched() -> None:
    _launched.difference_update([pid for pid in _launched if os.waitpid(pid, os.WNOHANG)[0]])


def _exit_status(raw: int) -> int:
    code = os.waitstatus_to_exitcode(raw)
    return code if code >= 0 else 128 - code
