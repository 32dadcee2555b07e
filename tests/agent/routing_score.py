"""Score the router: `python -m tests.agent.routing_score [FILE...]`.

A sentence is routed right when it is offered every tool that it needs, or none if it needs none.
Each one starts a new conversation, on the demo device.
"""

import json
import sys
from collections import Counter
from pathlib import Path

from rkagent_server.agent.tools.demo import DemoDevice
from rkagent_server.agent.tools.device import device_tools
from rkagent_server.agent.tools.shell import shell_tool
from rkagent_server.agent.understanding.router import Router

COMMANDS = Path(__file__).parent.parent / "data/device_commands.jsonl"
SENTENCES = Path(__file__).parent / "data/sentences.jsonl"
HELD_OUT = Path(__file__).parent / "data/sentences_held_out.jsonl"
TOOLS = [*device_tools(DemoDevice().abilities()), shell_tool()]


def route(sentence):
    return [entry.name for entry in Router(TOOLS).route(sentence)]


def judge(path):
    for case in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        needs = case["needs"] if "needs" in case else [call["name"] for call in case["calls"]]
        tools = route(case["text"])
        right = set(needs) <= set(tools) if needs else not tools
        yield case.get("kind", "command" if needs else "chat"), case["text"], tools, right


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or (COMMANDS, SENTENCES, HELD_OUT)):
        total, good = Counter(), Counter()
        for kind, text, tools, right in judge(path):
            total[kind] += 1
            good[kind] += right
            if not right:
                print(f"  wrong ({kind}): {text} -> {len(tools)} tools")
        kinds = ", ".join(f"{kind} {good[kind]}/{count}" for kind, count in total.items())
        print(f"{path.name}: {good.total()}/{total.total()} ({kinds})")
