"""The flags of `rkagent ask`, `chat`, `card`, `patrol`, `replay` and `prefixes`."""

import argparse
import functools
import io
import os
import sys
from pathlib import Path

from rkagent_server.agent.settings import DEFAULT_BASE_URL, Settings, Thresholds
from rkagent_server.cli.usage import BAD_USAGE, number


def add_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    def add(name: str, summary: str) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        parser.set_defaults(run=functools.partial(_run, name))
        return parser

    ask = add("ask", "act on one sentence, or answer it")
    ask.add_argument("question", nargs="+", metavar="SENTENCE")
    ask.add_argument("--json", action="store_true", help="print the outcome as one JSON line")

    chat = add("chat", "hold a conversation in the terminal")

    card = add("card", "serve a chat card for the browser, on loopback")
    card.add_argument("--port", type=_port, default=0, help="default: any free port")
    card.add_argument("--no-open", action="store_true", help="only print the address")

    patrol = add("patrol", "check memory, temperature, load and disk")
    _add_thresholds(patrol)

    replay = add("replay", "show a recorded run again, with no model and no side effects")
    replay.add_argument("trace", type=Path, metavar="TRACE")
    replay.add_argument("--json", action="store_true", help="print each outcome as one JSON line")

    prefixes = add("prefixes", "print the agent's usual prompts, for the daemon's --preload")

    for parser in (ask, chat, card, prefixes):
        _add_tools(parser)
    for parser in (ask, chat, card, patrol, prefixes):
        _add_model(parser)
        _add_limits(parser)


def _run(name: str, args: argparse.Namespace) -> int:
    try:
        from rkagent_server.agent.frontends import commands
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("rich", "unicode_rbnf"):
            raise
        return _fail(f'{name} needs the "agent" extra: in the checkout, run pip install ".[agent]"')
    for stream, errors in ((sys.stdin, "replace"), (sys.stdout, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):  # a locale that is not UTF-8 must lose no result
            stream.reconfigure(errors=errors)
    try:
        return int(getattr(commands, name)(args))
    except ValueError as error:
        return _fail(str(error))


def _fail(message: str) -> int:
    from rkagent_server.agent.text import prose

    print(f"rkagent: {prose(message)}", file=sys.stderr)
    return BAD_USAGE


def _add_tools(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tools").add_argument
    add(
        "--device",
        choices=("auto", "linux", "android", "adb", "demo", "none"),
        default="auto",
        help="what the device tools act on; demo is simulated (default: this machine)",
    )
    add(
        "--tools",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="your own tools, in a .toml or .py file; may be repeated",
    )
    add(
        "--allow",
        action="append",
        default=[],
        metavar="TOOL",
        help="run this tool without confirmation; may be repeated",
    )
    add("--first-call-only", action="store_true", help="run only the first call of a reply")
    add(
        "--action-rounds",
        type=_count,
        default=Settings.action_rounds,
        metavar="N",
        help="replies that may change something (default: %(default)s)",
    )


def _add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add(
        "--base-url",
        default=os.environ.get("RKAGENT_BASE_URL") or DEFAULT_BASE_URL,
        metavar="URL",
        help=f"default: $RKAGENT_BASE_URL, or {DEFAULT_BASE_URL}. The key is $RKAGENT_API_KEY",
    )
    add("--model", default="", metavar="NAME", help="default: the first that the server has")
    add("--think", action="store_true", help="let a reasoning model think first")
    add(
        "--fresh-answer",
        choices=("auto", "on", "off"),
        default=Settings.fresh_answer,
        help="answer from only the question and the results (auto: if the model needs it)",
    )
    add("--trace", type=Path, metavar="FILE", help="append one JSON line a step")
    add("--host-root", type=Path, default=Path("/"), help=argparse.SUPPRESS)  # for tests


def _add_limits(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits of one request")
    for name, kind, metavar, meaning in (
        ("max_steps", _count, "N", "replies and calls together"),
        ("max_repeats", _count_or_zero, "N", "times that the same call may run again"),
        ("silence_timeout", _positive, "SECONDS", "of silence from the server"),
        ("timeout", _positive, "SECONDS", "in all, apart from loading and confirmation"),
        ("max_tokens", _count, "N", "in one reply"),
        ("context", _count, "N", "tokens in the model's context (default: ask the server)"),
        ("context_share", _share, "FRACTION", "of the context that a prompt may fill"),
    ):
        default = getattr(Settings, name)
        text = meaning if default is None else f"{meaning} (default: {default})"
        flag = "--" + name.replace("_", "-")
        group.add_argument(flag, type=kind, default=default, metavar=metavar, help=text)


def _add_thresholds(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--interval", type=_positive, metavar="SECONDS", help="keep checking (default: once)")
    add("--json", action="store_true", help="print each check as one JSON line")
    for name, metavar, meaning in (
        ("memory", "PERCENT", "of memory in use"),
        ("temperature", "CELSIUS", "in the hottest zone"),
        ("load", "N", "five-minute load for each core"),
        ("disk", "PERCENT", "of a file system in use"),
    ):
        default = getattr(Thresholds, name)
        text = f"{meaning} (default: {default})"
        add(f"--{name}", type=_threshold, default=default, metavar=metavar, help=text)
    add(
        "--path",
        type=Path,
        action="append",
        default=[],
        help="a folder whose file system is checked; may be repeated (default: /)",
    )


_count = number(int, lambda value: value > 0, "a whole number above 0")
_count_or_zero = number(int, lambda value: value >= 0, "a whole number, 0 or more")
_port = number(int, lambda value: 0 <= value <= 65535, "a port from 0 to 65535")
_positive = number(float, lambda value: value > 0, "a number above 0")
_threshold = number(float, lambda value: value >= 0, "a number, 0 or more")
_share = number(float, lambda value: 0 < value <= 1, "a fraction above 0 and at most 1")
