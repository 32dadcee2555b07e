"""Find and end every process that one call started, and no other.

A process can leave its group, its session, its parent and its environment, but it keeps its
resource limits. So a call's processes are marked with a random number in a limit that Linux has
not enforced since 2.4, the one on file locks. That needs no privilege, no cgroup and no fork.

A limit belongs to a whole process. In one of our commands, which starts nothing else during a call,
we set our own for a moment. In somebody's app that would mark what its other threads start, so
there a program is started through a launcher that marks only itself.
"""

import asyncio
import contextlib
import os
import re
import resource
import secrets
import signal
import sys
import time
from collections.abc import Iterator, Sequence

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin:/system/bin"
_RLIMIT_LOCKS = 10  # Python has no name for it
_PATIENCE = 1.0  # for one that is stuck in the kernel, as `df` is on a dead mount

# Its input ends only if the agent dies during the call, as by SIGKILL. $1 is the mark. It goes
# round several times because a process may start another while it is being found.
_WATCHER = """
read -r _
for round in 1 2 3 4 5; do
    for limits in $(grep -ls "^Max file locks  *$1 " /proc/[0-9]*/limits); do
        pid=${limits#/proc/}
        kill -KILL "${pid%/limits}"
    done
done
"""
# Python ignores these two signals, and an ignored signal would be passed on.
_LAUNCHER = f"""
import os, resource, signal, sys
try:
    resource.setrlimit({_RLIMIT_LOCKS}, (int(sys.argv[1]), resource.getrlimit({_RLIMIT_LOCKS})[1]))
except (ValueError, OSError):
    pass
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
try:
    os.execv(sys.argv[2], sys.argv[2:])
except OSError as error:
    sys.exit(sys.argv[2] + ": " + error.strerror)
"""
_lifelines: set[int] = set()
_owns_process = False


@contextlib.contextmanager
def owning_the_process() -> Iterator[None]:
    """Declare that no code but the agent's and its tools' runs in this process."""
    global _owns_process
    before, _owns_process = _owns_process, True
    try:
        yield
    finally:
        _owns_process = before


def _drop_lifelines() -> None:
    """A tool's fork must not keep a watcher's input open after the agent has died."""
    while _lifelines:
        os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_drop_lifelines)


class Descendants:
    """The processes of one call. Leaving the `async with` block ends them."""

    def __init__(self) -> None:
        # Whoever adds a session leaves its leader unreaped until the end, so the id is not reused.
        self.sessions: list[int] = []
        self._mark = 2**62 + secrets.randbits(61)
        self._marked = re.compile(rb"^Max file locks +%d " % self._mark, re.MULTILINE)
        self._watching = contextlib.ExitStack()

    async def __aenter__(self) -> "Descendants":
        with contextlib.suppress(OSError):  # with no shell, a call still cleans up after itself
            self._watching.enter_context(_watcher(self._mark))
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._watching:
            await self.end()

    def marked(self, argv: Sequence[str]) -> list[str]:
        """A command that runs this program, given by its path, as one of ours."""
        return [sys.executable, "-I", "-S", "-c", _LAUNCHER, str(self._mark), *argv]

    def for_marking(self, argv: Sequence[str]) -> Sequence[str]:
        """The command to start inside `marking`, so that it is ours whoever owns the process."""
        return argv if _owns_process else self.marked(argv)

    @contextlib.contextmanager
    def marking(self) -> Iterator[None]:
        """If the process is our own, whatever it starts inside the block belongs to the call."""
        if not _owns_process:
            yield
            return
        before = resource.getrlimit(_RLIMIT_LOCKS)
        with contextlib.suppress(ValueError, OSError):  # a lowered hard limit leaves only sessions
            resource.setrlimit(_RLIMIT_LOCKS, (self._mark, before[1]))
        try:
            yield
        finally:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(_RLIMIT_LOCKS, before)

    async def end(self) -> None:
        """Kill them, until none is left that could start another."""
        deadline = time.monotonic() + _PATIENCE
        # One pass can miss a process that forks and exits meanwhile, so two must find nothing.
        while (self._kill_all() or self._kill_all()) and time.monotonic() < deadline:
            await asyncio.sleep(0.005)

    def _kill_all(self) -> bool:
        """Whether any was still alive."""
        alive = False
        for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):  # noqa: PTH208
            with contextlib.suppress(OSError):  # it has gone, or is another user's
                if self._owns(pid):
                    state = _proc_file(pid, "stat").rpartition(b")")[2].split()[:1]
                    os.kill(pid, signal.SIGKILL)
                    alive |= state != [b"Z"]
        return alive

    def _owns(self, pid: int) -> bool:
        if pid == os.getpid():  # which carries the mark while a Python tool runs
            return False
        return os.getsid(pid) in self.sessions or bool(
            self._marked.search(_proc_file(pid, "limits"))
        )


def _proc_file(pid: int, name: str) -> bytes:
    """Unbuffered and without pathlib, since each call reads one for every process there is."""
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(4096)


@contextlib.contextmanager
def _watcher(mark: int) -> Iterator[None]:
    reader, lifeline = os.pipe()
    _lifelines.add(lifeline)
    try:
        streams = [
            (os.POSIX_SPAWN_DUP2, reader, 0),
            *((os.POSIX_SPAWN_OPEN, output, os.devnull, os.O_WRONLY, 0) for output in (1, 2)),
        ]
        argv = ["sh", "-c", _WATCHER, "rkagent-watcher", str(mark)]
        pid = os.posix_spawnp(
            "/bin/sh", argv, {"PATH": SYSTEM_PATH}, file_actions=streams, setsid=True
        )
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
    finally:
        _lifelines.discard(lifeline)
        os.close(lifeline)
        os.close(reader)
