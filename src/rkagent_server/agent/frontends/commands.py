"""ask, chat, card, patrol, replay and prefixes. Each returns its exit code."""

import argparse
import asyncio
import contextlib
import json
import signal
import sys
from collections.abc import Coroutine
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from rkagent_server.agent import trace
from rkagent_server.agent.events import Event, Outcome
from rkagent_server.agent.frontends import wiring
from rkagent_server.agent.frontends.patrol import Reading, investigate, take_readings
from rkagent_server.agent.frontends.terminal import Terminal
from rkagent_server.agent.loop import Agent
from rkagent_server.agent.prefixes import usual_prefixes
from rkagent_server.agent.settings import Thresholds
from rkagent_server.agent.tools.demo import DemoDevice
from rkagent_server.values.conversation import Json

EXIT_CODES = {"done": 0, "failed": 1, "unavailable": 3, "declined": 4, "limit": 5, "stopped": 130}
FINDINGS = 6
JSON_VERSION = 1
_DEMO = "Demo device: its settings and apps are simulated. Shell commands run on this computer."
_CHAT_HELP = "/export FILE saves the last runs, /clear forgets, /quit or Ctrl-D leaves."
Result = TypeVar("Result")


def ask(args: argparse.Namespace) -> int:
    question = " ".join(args.question)
    if not question.strip():
        raise ValueError("the question is empty")
    front = _JsonFrontend() if args.json else Terminal()
    # Whatever a Python tool prints must not end up among the JSON.
    with asyncio.Runner() as runner, contextlib.redirect_stdout(sys.stderr):
        agent, demo = runner.run(wiring.device_agent(args))
        if demo:
            front.note(_DEMO)
        if isinstance(front, _JsonFrontend):
            front.demo = demo
        return EXIT_CODES[runner.run(_until_signalled(agent.ask(question, front))).ending]


def chat(args: argparse.Namespace) -> int:
    terminal = Terminal()
    with asyncio.Runner() as runner:
        agent, demo = runner.run(wiring.device_agent(args))
        if (health := runner.run(agent.model.health())).status == "absent":
            print(health.error, file=sys.stderr)
            return EXIT_CODES["unavailable"]
        terminal.note(f"{_DEMO}\n{_CHAT_HELP}" if demo else _CHAT_HELP)
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (gives `input` line editing and history)
        while (line := _next_line()) not in ("/quit", "/exit"):
            if line.split(" ")[0] in ("/export", "/clear", "/help"):
                terminal.note(_chat_command(agent, line))
            elif line:
                with contextlib.suppress(KeyboardInterrupt):  # ends the request, not the chat
                    runner.run(_until_signalled(agent.ask(line, terminal)))
    return 0


def card(args: argparse.Namespace) -> int:
    from rkagent_server.agent.frontends.card.server import serve

    async def run() -> None:
        agent, demo = await wiring.device_agent(args)
        await serve(agent, demo, args.port, open_browser=not args.no_open)

    asyncio.run(run())
    return 0


def patrol(args: argparse.Namespace) -> int:
    for path in args.path:
        if not path.exists():
            raise ValueError(f"--path {path}: there is no such folder")
    return asyncio.run(_until_signalled(_patrol(args)))


def replay(args: argparse.Namespace) -> int:
    from rkagent_server.agent.frontends.replay import read_runs

    runs = read_runs(args.trace)
    front = _JsonFrontend() if args.json else Terminal()
    front.note("Replay: no model is asked, and nothing runs.")
    for run in runs:
        front.note(f"> {run.question}", "bold")
        for event in run.events:
            front.show(event)
    return 0


def prefixes(args: argparse.Namespace) -> int:
    with asyncio.Runner() as runner:
        agent, _ = runner.run(wiring.device_agent(args))
        print(json.dumps({"requests": runner.run(usual_prefixes(agent))}, indent=1))
    return 0


class _JsonFrontend(Terminal):
    """Progress and questions go to stderr, and each outcome to stdout as one line."""

    def __init__(self) -> None:
        super().__init__(stderr=True)
        self._output = sys.stdout
        self.demo: DemoDevice | None = None

    def show(self, event: Event) -> None:
        super().show(event)
        if isinstance(event, Outcome):
            device = {"device": self.demo.state()} if self.demo else {}
            print(_json_line(asdict(event) | device), file=self._output, flush=True)


def _json_line(value: Json) -> str:
    """One line of JSON, with Chinese readable and what a terminal would obey escaped."""
    line = json.dumps({"version": JSON_VERSION, **value}, ensure_ascii=False)
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line)


async def _until_signalled(work: Coroutine[Any, Any, Result]) -> Result:
    """Run `work`, and cancel it on a signal: its tools would outlive a process that just died."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        task.cancel()

    signals = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    for number in signals:
        loop.add_signal_handler(number, stop, number)
    try:
        return await task
    finally:
        for number in signals:
            loop.remove_signal_handler(number)
        if received:
            signal.raise_signal(received[0])


def _next_line() -> str:
    try:
        return input("> " if sys.stdin.isatty() else "").strip()
    except KeyboardInterrupt:
        print()
        return ""
    except EOFError:
        return "/quit"


def _chat_command(agent: Agent, line: str) -> str:
    command, _, name = line.partition(" ")
    if command == "/clear":
        agent.forget()
        return "Forgotten."
    if command == "/export" and name:
        path = Path(name.strip()).expanduser()
        if path.is_file():
            return f"{path} exists already. Choose another name."
        try:
            trace.append(path, agent.recorder.export())
        except ValueError as error:
            return str(error)
        return f"Saved to {path}."
    return _CHAT_HELP


async def _patrol(args: argparse.Namespace) -> int:
    agent = wiring.patrol_agent(args)
    terminal = Terminal(stderr=args.json, interactive=False)
    limits = Thresholds(args.memory, args.temperature, args.load, args.disk)
    explained: set[str] = set()
    while True:
        readings = take_readings(args.host_root, args.path or [Path("/")], limits)
        findings = [reading for reading in readings if reading.is_wrong]
        _report(terminal, readings)  # first, so that it stands whatever becomes of the model
        subjects = {finding.subject for finding in findings}
        explained &= subjects
        outcome = None
        if subjects - explained:  # asking again and again would only heat a hot board
            outcome = await investigate(agent, findings, terminal)
            explained = subjects if outcome and outcome.answer else explained
        if args.json:
            report = {
                "readings": [asdict(each) | {"wrong": each.is_wrong} for each in readings],
                "investigation": asdict(outcome) if outcome else None,
            }
            print(_json_line(report), flush=True)
        if args.interval is None:
            return FINDINGS if findings else 0
        await asyncio.sleep(args.interval)


def _report(terminal: Terminal, readings: list[Reading]) -> None:
    for finding in (reading for reading in readings if reading.is_wrong):
        terminal.note(f"FINDING: {finding}", "bold red")
    if fine := [str(reading) for reading in readings if not reading.is_wrong]:
        terminal.note(f"OK: {'; '.join(fine)}", "")
    measured = {reading.check for reading in readings}
    if missing := [check for check in asdict(Thresholds()) if check not in measured]:
        terminal.note(f"No reading: {', '.join(missing)}")
