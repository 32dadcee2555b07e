import contextlib
import re
import subprocess

from tests.agent.harness import RKAGENT, environment


@contextlib.contextmanager
def running_card(base_url):
    """The real command. Gives its process, its address and its token."""
    command = [*RKAGENT, "card", "--no-open", "--device", "demo", "--base-url", base_url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment()) as process:
        try:
            yield process, *re.search(r"(http://\S+)/#(\S+)", process.stdout.readline()).groups()
        finally:
            process.kill()
