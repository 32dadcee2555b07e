"""Mixed requests from many clients against a daemon on the simulated runtime.

    python -m scripts.soak [--requests 10000] [--clients 16] [--abi 1.2]

The runtime echoes a word that is unique to each request, so crossed text shows at once.
"""

import argparse
import http.client
import json
import random
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.support.daemon import DEVICE_TOOLS, Daemon, tagged, user
from tests.support.processes import open_files, resident_mb, threads
from tests.support.simulator import Simulator

KINDS = {
    "plain": 5,
    "call": 4,
    "responses": 2,
    "stop": 1,
    "fail": 1,
    "bad": 1,
    "leave": 2,
    "stall": 1,
}
MOST_GROWTH_MB = 5


def request_for(kind, word, stream):
    padding = " ".join(f"p{number}" for number in range(25 if kind in ("leave", "stall") else 1))
    said = {"call": tagged("open_app_by_name", name=word), "fail": "!fail"}.get(
        kind, f"{word} END {padding}"
    )
    if kind == "responses":
        return "/v1/responses", {"input": f"[[{said}]]", "stream": stream}
    extra = {"call": {"tools": DEVICE_TOOLS}, "stop": {"stop": "END"}, "bad": {"n": 2}}.get(
        kind, {}
    )
    return "/v1/chat/completions", {"messages": user(f"[[{said}]]"), "stream": stream, **extra}


def answer_of(text, stream):
    """The words and arguments of a whole reply, or its error's code."""
    if error := re.search(r'"error":\{"message":.*?"code":"(\w+)"', text):
        return error[1]
    if not stream or "response.completed" in text:
        return text.rpartition("data: ")[2]
    assert text.endswith("data: [DONE]\n\n"), text
    return "".join(re.findall(r'"(?:content|arguments)":"((?:[^"\\]|\\.)*)"', text))


def exchange(port, number):
    chance = random.Random(number)
    [kind] = chance.choices(list(KINDS), list(KINDS.values()))
    word, stream = f"own{number}x", chance.random() < 0.5
    path, body = request_for(kind, word, stream)
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", path, json.dumps(body))
        if kind == "leave" and stream and chance.random() < 0.5:
            # On a slow machine every random moment below falls before the run starts.
            next((line for line in connection.getresponse() if b"own" in line), None)
            return "left"
        if kind == "leave":
            time.sleep(chance.random() * 0.15)
            return "left"
        if kind == "stall":
            time.sleep(0.3)
        answer = answer_of(connection.getresponse().read().decode(), stream)
    expected_error = {"fail": "run_failed", "bad": "unsupported_parameter"}.get(kind)
    if answer in ("server_busy", expected_error):
        return answer
    assert not expected_error and set(re.findall(r"own\d+x", answer)) == {word}, (kind, answer)
    assert ("END" in answer) == (kind not in ("call", "stop")), (kind, answer)
    return "answered"


def footprint(daemon):
    daemon.wait_idle()
    pid = daemon.process.pid
    time.sleep(1)  # sockets close, and a snapshot is saved, just after the last reply
    return {"memory_mb": resident_mb(pid), "threads": threads(pid), "files": open_files(pid)}


def soak(requests, clients, abi):
    """Return a report. Raise AssertionError on the first wrong reply."""
    faults = {
        "tokens_after_abort": 2,
        "abort_poisons_cache": True,
        "load_after_abort_crashes": True,
    }
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(clients) as pool:
        sim = Simulator(folder, abi, echo=True, record=False, token_ms=0.2, **faults)
        with Daemon(sim, "--max-queue", str(clients - 2)) as daemon:

            def run(numbers):
                return Counter(pool.map(lambda number: exchange(daemon.port, number), numbers))

            warm_up = requests // 10
            outcomes = run(range(warm_up))
            before = footprint(daemon)
            outcomes += run(range(warm_up, requests))
            after = footprint(daemon)
            aborts = daemon.metric("rkagent_aborts_total")
        report = {"outcomes": outcomes, "aborted": aborts, "before": before, "after": after}
        return {**report, "runtime": sim.counters()}


def growth_in(report):
    before, after = report["before"], report["after"]
    return {
        "threads grew": after["threads"] > before["threads"],
        "file descriptors grew": after["files"] > before["files"],
        "memory grew": after["memory_mb"] - before["memory_mb"] >= MOST_GROWTH_MB,
    }


def faults_in(report):
    checks = {"native runs overlapped": report["runtime"]["overlapped"] > 0, **growth_in(report)}
    return [name for name, failed in checks.items() if failed]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--abi", choices=["1.2", "1.3"], default="1.3")
    result = soak(**vars(parser.parse_args()))
    print(json.dumps(result, indent=2))
    sys.exit(", ".join(faults_in(result)) or 0)
