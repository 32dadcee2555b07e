"""The rkagent command on its demo device, as `make ask` and `make run` use it."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.daemon import clean_environment


def rkagent(*arguments):
    command = [Path(sys.executable).with_name("rkagent"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=clean_environment())
    assert done.stdout, done.stderr
    return done.stdout


def ask(daemon, sentence, *flags):
    target = ("--device", "demo", "--base-url", daemon.url)
    return json.loads(rkagent("ask", "--json", *target, *flags, sentence))


def prefixes_file(folder):
    path = Path(folder, "prefixes.json")
    path.write_text(rkagent("prefixes", "--device", "demo"))
    return path
