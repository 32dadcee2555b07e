"""From the command line's flags to an Agent. A bad one is a ValueError that names it."""

import argparse
import contextlib
import os
import sys
from dataclasses import fields
from pathlib import Path

from rkagent_server.agent.live_model import LiveModel
from rkagent_server.agent.loop import Agent
from rkagent_server.agent.settings import Settings
from rkagent_server.agent.tools.android import AndroidDevice
from rkagent_server.agent.tools.demo import DemoDevice
from rkagent_server.agent.tools.device import TOOL_NAMES, device_tools
from rkagent_server.agent.tools.linux import LinuxDevice
from rkagent_server.agent.tools.process import session_environment
from rkagent_server.agent.tools.registry import Entry, build_registry
from rkagent_server.agent.tools.results import Ability
from rkagent_server.agent.tools.shell import shell_tool
from rkagent_server.agent.trace import Recorder
from rkagent_server.values.textfiles import read_text


async def device_agent(args: argparse.Namespace) -> tuple[Agent, DemoDevice | None]:
    demo = DemoDevice() if args.device == "demo" else None
    abilities = demo.abilities() if demo else await _abilities(args.device, args.host_root)
    entries = [*device_tools(abilities), shell_tool(), *_user_tools(args.tools)]
    for name in args.allow:
        if any(entry.name == name and not entry.traits.may_be_allowed for entry in entries):
            raise ValueError(f"--allow {name}: a person must confirm each line that is not a read")
        if name not in {*TOOL_NAMES, *(entry.name for entry in entries)}:
            raise ValueError(f"--allow {name}: there is no such tool")
    return _agent(args, entries), demo


def patrol_agent(args: argparse.Namespace) -> Agent:
    return _agent(args, [shell_tool(read_only=True)])


def _agent(args: argparse.Namespace, entries: list[Entry]) -> Agent:
    chosen = {each.name: getattr(args, each.name) for each in fields(Settings) if each.name in args}
    chosen["allow"] = frozenset(chosen.get("allow", ()))
    settings = Settings(**chosen)
    registry, recorder = build_registry(entries), Recorder(args.trace)
    return Agent(LiveModel(args.base_url, _api_key(), args.model), registry, settings, recorder)


def _api_key() -> str:
    key = os.environ.get("RKAGENT_API_KEY", "")
    if not key and (credentials := os.environ.get("CREDENTIALS_DIRECTORY")):
        path = Path(credentials, "api-key")
        key = read_text(path) if os.access(path, os.R_OK) else ""
    return key.strip()


async def _abilities(device: str, root: Path) -> dict[str, Ability]:
    if device == "auto":
        device = "android" if (root / "system/bin/am").exists() else "linux"
    if device == "linux":
        return await LinuxDevice(root, session_environment()).abilities()
    if device in ("android", "adb"):
        return await AndroidDevice(session_environment(), adb=device == "adb").abilities()
    return {}


def _user_tools(paths: list[Path]) -> list[Entry]:
    if not paths:  # these two bring in pydantic, which a board takes a while to import
        return []
    from rkagent_server.agent.tools.functions import load_functions
    from rkagent_server.agent.tools.toolfile import load_toolfile

    entries: list[Entry] = []
    for path in dict.fromkeys(paths):
        with contextlib.redirect_stdout(sys.stderr):
            entries += load_functions(path) if path.suffix == ".py" else load_toolfile(path)
    return entries
