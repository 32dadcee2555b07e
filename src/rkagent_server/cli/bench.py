"""`rkagent bench`: its flags, its progress and its exit status."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from rkagent_server.cli.usage import BAD_USAGE, FAILED, number
from rkagent_server.values.text import printable

if TYPE_CHECKING:
    from rkagent_server.bench.server import Server

DEFAULT_URL = "http://127.0.0.1:8080/v1"
SCENARIOS = ["chat", "call", "exchange"]
LARGEST_NUMBER = 1_000_000


def add_commands(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "bench",
        help="time an OpenAI-compatible server, or compare two",
        description="Time the first token, each token, a tool call and a whole exchange, cold and "
        "warm. With two addresses, alternate between them and print ratios. No tool is executed.",
    )
    add = parser.add_argument
    add("urls", nargs="*", metavar="URL", help=f"one or two addresses (default: {DEFAULT_URL})")
    add(
        "--scenario",
        action="append",
        choices=SCENARIOS,
        help="run only this one; may be repeated (default: all)",
    )
    add(
        "--rounds",
        type=_number(int, 1),
        default=5,
        metavar="N",
        help="rounds of each scenario, cold and again warm (default: 5)",
    )
    add("--tools", type=Path, metavar="FILE", help="a JSON list of tools in OpenAI's form")
    add("--sentences", type=Path, metavar="FILE", help="the user's messages, one a line")
    add(
        "--max-tokens",
        type=_number(int, 2),
        default=64,
        metavar="N",
        help="the limit on each reply (default: 64)",
    )
    add(
        "--model",
        action="append",
        metavar="NAME",
        help="once for each address, in order (default: the first that the server lists)",
    )
    add(
        "--api-key",
        action="append",
        metavar="KEY",
        help="once for each address, in order (default: $RKAGENT_API_KEY, for the first only)",
    )
    add(
        "--settle",
        type=_number(float, 0),
        default=3,
        metavar="SECONDS",
        help="idle time in which a server can save a warm prefix (default: 3)",
    )
    add(
        "--timeout",
        type=_number(float, 0.001),
        default=300,
        metavar="SECONDS",
        help="how long a server may stay silent (default: 300)",
    )
    add("--json", action="store_true", help="print JSON, with every sample")
    parser.set_defaults(run=run)


def _number(kind: type[int] | type[float], minimum: float) -> Callable[[str], float]:
    expected = f"a {'whole ' if kind is int else ''}number from {minimum:g} to {LARGEST_NUMBER}"
    return number(kind, lambda value: minimum <= value <= LARGEST_NUMBER, expected)


def run(args: argparse.Namespace) -> int:
    from rkagent_server.bench.report import build_report, format_table
    from rkagent_server.bench.runner import Sample, run_scenario, wake
    from rkagent_server.bench.workload import build_scenarios
    from rkagent_server.client.http import RequestFailed

    try:
        servers = _servers(args)
        scenarios = build_scenarios(
            args.scenario or SCENARIOS, args.tools, args.sentences, args.max_tokens
        )
    except ValueError as error:
        return _fail(str(error), BAD_USAGE)
    for server in servers:
        try:
            wake(server)
        except RequestFailed as error:
            return _fail(f"{server.url}: {error}", FAILED)

    samples: list[Sample] = []
    expected = len(scenarios) * 2 * args.rounds * len(servers)
    try:
        for scenario in scenarios:
            for sample in run_scenario(scenario, servers, args.rounds, args.settle):
                samples.append(sample)
                _show_progress(f"{len(samples)}/{expected} {sample.scenario}, {sample.cache}")
    finally:
        # A run takes minutes on a board, so Ctrl-C keeps what has been measured.
        _show_progress("")
        report = build_report(servers, samples)
        print(json.dumps(report, indent=2) if args.json else format_table(report))
    return FAILED if any(sample.error for sample in samples) else 0


def _servers(args: argparse.Namespace) -> list[Server]:
    from rkagent_server.bench.server import Server

    urls = args.urls or [DEFAULT_URL]
    if len(urls) > 2:
        raise ValueError(f"give one or two addresses, not {len(urls)}")

    def for_each_address(flag: str, values: list[str]) -> list[str]:
        if len(values) > len(urls):
            raise ValueError(f"{flag} is given more often than there are addresses")
        return values + [""] * (len(urls) - len(values))

    models = for_each_address("--model", args.model or [])
    keys = for_each_address("--api-key", args.api_key or [os.environ.get("RKAGENT_API_KEY", "")])
    return [
        Server(url, model, key.strip(), args.timeout)
        for url, model, key in zip(urls, models, keys, strict=True)
    ]


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def _fail(message: str, status: int) -> int:
    print(f"rkagent bench: {printable(message)}", file=sys.stderr)
    return status
