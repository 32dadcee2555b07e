"""A real daemon process on the simulated runtime."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

DATA = Path(__file__).resolve().parents[1] / "data"
DEVICE_TOOLS = json.loads((DATA / "device_tools.json").read_text())


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("RKAGENT_")}


def user(text):
    return [{"role": "user", "content": text}]


def tagged(name, /, **arguments):
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"


def stream_events(response):
    """The JSON of each event, with "[DONE]" as it is."""
    lines = [line[6:] for line in response.text.split("\n") if line.startswith("data: ")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


class Daemon:
    """`sim` may be None when the flags name a model. Entering waits until the load has ended."""

    def __init__(self, sim, *flags, env=None, wait=True, command=None):
        self.sim = sim
        self._scratch = tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name, "log")
        folder = sim.folder if sim else Path(self._scratch.name)
        self.cache = folder / "snapshots"
        model = ["--model", sim.model, "--library", sim.library] if sim else []
        command = command or [sys.executable, "-m", "rkagent_server"]
        self._command = [*command, *model, "--port", "0", "--cache-dir", self.cache, *flags]
        self._env = {**clean_environment(), **(sim.env if sim else {}), **(env or {})}
        self._wait = wait

    def __enter__(self):
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in self._command],
                env=self._env,
                cwd=self._scratch.name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            self.port = int(wait_until(self._listening)[1])
            self.url = f"http://127.0.0.1:{self.port}"
            # Loading the certificates would take longer than most tests.
            self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False, verify=False)
            if self._wait:
                wait_until(lambda: self.health()["status"] != "loading", timeout=600)
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        return self

    def __exit__(self, *error):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(10)
        finally:
            self.process.kill()
            log = self.log()
            self._scratch.cleanup()
        assert "Traceback (most" not in log, log

    def log(self):
        return self._log.read_text(errors="replace")

    def health(self):
        return self.http.get("/healthz").json()

    def wait_idle(self):
        wait_until(lambda: not (health := self.health())["busy"] and not health["queued"])

    def chat(self, messages="go ahead", headers=None, **fields):
        """POST a chat request, past the repeat cache unless `headers` is given."""
        messages = user(messages) if isinstance(messages, str) else messages
        return self.http.post(
            "/v1/chat/completions",
            json={"messages": messages, **fields},
            headers={"Cache-Control": "no-cache"} if headers is None else headers,
        )

    def reply(self, messages="go ahead", **fields):
        response = self.chat(messages, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def message(self, messages="go ahead", **fields):
        return self.reply(messages, **fields)["choices"][0]["message"]

    def calls(self, messages="go ahead", **fields):
        calls = self.message(messages, **fields).get("tool_calls", [])
        return [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls]

    def openai(self, **options):
        from openai import OpenAI

        options = {"api_key": "none", "max_retries": 0, **options}
        headers = {"Cache-Control": "no-cache"}
        return OpenAI(base_url=f"{self.url}/v1", default_headers=headers, **options)

    def metric(self, name):
        match = re.search(rf"^{re.escape(name)} (\S+)$", self.http.get("/metrics").text, re.M)
        return float(match[1]) if match else 0.0

    def _listening(self):
        log = self.log()
        assert self.process.poll() is None, log
        return re.search(r"Listening on http://\S+:(\d+)\n", log)
