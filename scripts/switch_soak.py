"""Switches and crashes under concurrent clients, against a store on the simulated runtime.

    python -m scripts.switch_soak [--switches 200] [--crashes 50]

The runtime echoes a word that is unique to each request, so crossed text shows at once.
"""

import argparse
import http.client
import json
import os
import random
import re
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from scripts.soak import answer_of, footprint, growth_in
from tests.support.daemon import user, wait_until
from tests.support.processes import children, is_running
from tests.support.store import LARGE, SMALL, store_daemon

CLIENTS = 4


def exchange(port, number):
    chance = random.Random(number)
    model, word, stream = chance.choice([SMALL, LARGE]), f"own{number}x", chance.random() < 0.5
    body = {"model": model, "messages": user(f"[[{word} and more]]"), "stream": stream}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        if chance.random() < 0.15:
            time.sleep(chance.random() * 0.1)
            return "left"
        text = connection.getresponse().read().decode()
    answer = answer_of(text, stream)
    if answer in ("model_crashed", "model_load_failed"):
        return answer
    assert set(re.findall(r"own\d+x", answer)) == {word}, answer
    assert set(re.findall(r'"model":"([^"]*)"', text)) == {model}, text
    return "answered"


def soak(switches, crashes):
    """Return a report. Raise AssertionError on the first wrong reply."""
    numbers, outcomes, seen, crashed = count(), Counter(), set(), set()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CLIENTS) as pool:
        settings = {"echo": True, "record": False, "token_ms": 2}
        with store_daemon(Path(folder), "--memory-budget", "0", **settings) as daemon:

            def switched():
                return daemon.log().count("needs the memory")

            def run(until_switches, until_crashes):
                done = threading.Event()

                def client():
                    return Counter(
                        exchange(daemon.port, next(numbers)) for _ in iter(done.is_set, True)
                    )

                clients = [pool.submit(client) for _ in range(CLIENTS)]
                while switched() < until_switches or len(crashed) < until_crashes:
                    if any(each.done() for each in clients):
                        break  # one has failed, and its result says how
                    time.sleep(random.random() * 0.8)
                    for pid in children(daemon.process.pid):
                        seen.add(pid)
                        if len(crashed) < min(until_crashes, 1 + switched() * crashes / switches):
                            with suppress(ProcessLookupError):
                                os.kill(pid, random.choice([signal.SIGSEGV, signal.SIGKILL]))
                                crashed.add(pid)
                done.set()
                for each in clients:
                    outcomes.update(each.result())
                daemon.reply("[[x]]", model=SMALL)
                return footprint(daemon)

            before = run(switches // 10, crashes // 10)
            after = run(switches, crashes)
            report = {"switches": switched(), "crashes": len(crashed), "outcomes": outcomes}
            report |= {"before": before, "after": after}
            seen.update(last := children(daemon.process.pid))
            report["children"] = len(last)
        with suppress(AssertionError):
            wait_until(lambda: not any(map(is_running, seen)), timeout=5)
        return report | {"orphans": sum(map(is_running, seen))}


def faults_in(report):
    outcomes = report["outcomes"]
    failed = outcomes["model_crashed"] + outcomes["model_load_failed"]
    checks = {
        "a crash failed more than one request": failed > report["crashes"],
        "processes were left": report["children"] > 1 or report["orphans"],
        **growth_in(report),
    }
    return [name for name, found in checks.items() if found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--switches", type=int, default=200)
    parser.add_argument("--crashes", type=int, default=50)
    result = soak(**vars(parser.parse_args()))
    print(json.dumps(result, indent=2))
    sys.exit(", ".join(faults_in(result)) or 0)
