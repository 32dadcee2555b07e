"""What other programs can see of this one, found through its commands, HTTP and documented imports.

`python -m tests.project.surface` prints it in the form of tests/data/surface_v1.json.
"""

import contextlib
import inspect
import io
import json
import os
import pkgutil
import re
import socket
import tempfile
import tomllib
from pathlib import Path
from unittest import mock

from tests.support.daemon import DATA, Daemon, clean_environment, stream_events, tagged, user
from tests.support.simulator import Simulator

ROOT = Path(__file__).resolve().parents[2]
KEY = "surface-key"
ORIGIN = "http://page.example"
TOOLS = [{"type": "function", "function": {"name": "ping", "parameters": {"type": "object"}}}]
TOOL_FILE = '''
from rkagent_server.agent import ToolError, tool

@tool(risk="read", keywords=["fan"], timeout=5, retries=0, network=False)
def read_fan(number: int) -> str:
    """Read a fan's speed."""
    if number != 1:
        raise ToolError(code="not_found", hint="There is no such fan.")
    return "900"

@tool
def stop_fan() -> str:
    """Stop the fan."""
    return "stopped"
'''
# These need a fault, a raw socket or a long wait, so only the manual's promise of them is held.
FAULT_CODES = (
    *("invalid_http", "request_timeout", "too_many_connections", "run_failed", "run_stalled"),
    *("server_busy", "model_loading", "model_load_failed", "shutting_down"),
)
JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}


def observe(folder):
    """Each part of the surface, as a sorted list of facts."""
    simulator = Simulator(folder)
    (folder / "key").write_text(KEY)
    variables = {
        "RKAGENT_API_KEY_FILE": str(folder / "key"),
        "RKAGENT_CORS_ORIGIN": ORIGIN,
        "RKAGENT_ALLOWED_HOST": "board.example",
        "RKAGENT_BAD_OUTPUTS": str(folder / "bad.jsonl"),
        "RKAGENT_OVERFLOW": "trim",
        "RKAGENT_REPEAT_CACHE": "0",
    }
    with Daemon(simulator, "--cache-size", "0", env=variables) as daemon:
        daemon.http.headers["Authorization"] = f"Bearer {KEY}"
        parts = {
            **command_lines(),
            **agent_commands(daemon, folder),
            **doctor_and_bench(daemon, folder),
            **replies(daemon),
            "errors": list(errors(daemon)),
            "headers": list(headers(daemon)),
            "errors that the manual names": documented_errors(),
            "bad-output line": bad_output_line(daemon, folder / "bad.jsonl"),
            **status_routes(daemon),
            **installed_names(),
            "python": python_names(),
        }
    return {name: sorted(set(facts)) for name, facts in parts.items()}


def shape(value, path=""):
    """The path and type of each value in a JSON document. A null has only its path."""
    if isinstance(value, dict):
        return [fact for key, item in value.items() for fact in shape(item, f"{path}.{key}")]
    if isinstance(value, list):
        return [f"{path}[]", *(fact for item in value for fact in shape(item, f"{path}[]"))]
    if path == ".version" and isinstance(value, int):
        return [f"{path} = {value}"]
    return [path] if value is None else [f"{path}: {JSON_TYPES[type(value)]}"]


def run(command, *arguments, **variables):
    """Call a command's entry point as its script would, and give its exit code and output."""
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    output, complaints = io.StringIO(), io.StringIO()
    with (
        mock.patch.dict(os.environ, clean_environment() | variables, clear=True),
        mock.patch("sys.argv", [command, *map(str, arguments)]),
        mock.patch("sys.stdin", io.StringIO()),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(complaints),
    ):
        try:
            code = pkgutil.resolve_name(scripts[command])()
        except SystemExit as stop:
            code = stop.code
    return code, output.getvalue(), complaints.getvalue()


def command_lines():
    def help_of(*command):
        return run(*command, "--help", COLUMNS="1000", NO_COLOR="1")[1]

    commands = [["rkagent-server"], ["rkagent"]]
    commands += [["rkagent", name] for name in re.findall(r"^    (\w+)", help_of("rkagent"), re.M)]
    parts = {" ".join(command): list(flags(help_of(*command))) for command in commands}
    parts["variables that refuse a bad value"] = variables(parts["rkagent-server"])
    parts["exit codes of bad usage"] = [
        f"{' '.join(command)}: {run(*command, '--no-such-flag')[0]}" for command in commands
    ]
    return parts


def flags(help_text):
    for usage, meaning in re.findall(r"^  (-\S+(?: \S+)*)(?:\s{4,}|  )?(.*)", help_text, re.M):
        yield from (names := re.findall(r"--[\w-]+", usage))
        if choices := re.search(r" \{(\S+)\}| (\S+\|\S+)", usage):
            for choice in re.split("[,|]", choices[1] or choices[2]):
                yield f"{names[0]} accepts {choice}"
        if default := re.search(r"\(default: ([^ )]+)\)|default:.* (http://\S+\w)", meaning):
            yield f"{names[0]} defaults to {default[1] or default[2]}"


def variables(daemon_flags):
    """Those that take any text cannot show here. `observe` starts its daemon with several."""
    for flag in daemon_flags:
        # With no model, the daemon never starts.
        if " " not in flag and flag != "--model":
            name = "RKAGENT_" + flag[2:].upper().replace("-", "_")
            code, _, complaint = run("rkagent-server", **{name: "/"})
            if "--model is required" not in complaint:
                yield f"{name}: exit {code}"


def agent_commands(daemon, folder):
    server = {"RKAGENT_BASE_URL": f"{daemon.url}/v1", "RKAGENT_API_KEY": KEY}
    (folder / "fans.py").write_text(TOOL_FILE)
    ask = ["ask", "Check the fan", "--device", "none", "--tools", folder / "fans.py"]
    patrol = ["patrol", "--host-root", folder, "--path", folder]
    reading = tagged("read_fan", number=1)
    parts = {"exit codes of the agent": []}
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        for case, said, arguments in (
            ("done", reading, ask),
            ("a tool fails", tagged("read_fan", number=2), ask),
            ("declined", tagged("stop_fan"), ask),
            ("a limit", reading, [*ask, "--max-steps", "1"]),
            ("no server", "", [*ask, "--base-url", nowhere]),
            ("no finding", "", [*patrol, "--disk", "101"]),
            ("a finding", "It is full.", [*patrol, "--disk", "0"]),
            ("done", "", ["replay", DATA.parent / "agent/data/trace_v1.jsonl"]),
        ):
            daemon.sim.says(said, "That is all.")
            code, output, _ = run("rkagent", *arguments, "--json", **server)
            parts["exit codes of the agent"].append(f"{arguments[0]}, {case}: {code}")
            facts = parts.setdefault(f"{arguments[0]} --json", [])
            for line in map(json.loads, output.splitlines()):
                facts += shape(line)
                facts += [f".ending = {line['ending']}"] if "ending" in line else []
    return parts


def doctor_and_bench(daemon, folder):
    files = ["--model", daemon.sim.model, "--library", daemon.sim.library, "--host-root", folder]
    doctor_code, doctor, _ = run("rkagent", "doctor", "--json", "--port", "0", *files)
    daemon.sim.says("One, two, three, four.")
    brief = ["--scenario", "chat", "--rounds", "1", "--settle", "0"]
    bench_code, bench, _ = run("rkagent", "bench", daemon.url, "--json", "--api-key", KEY, *brief)
    checks = [f"check {check['name']}" for check in json.loads(doctor)["checks"]]
    return {
        "doctor --json": [*shape(json.loads(doctor)), *checks],
        "bench --json": shape(json.loads(bench)),
        "exit codes of doctor and bench": [
            f"doctor, no NPU: {doctor_code}",
            f"bench: {bench_code}",
        ],
    }


def replies(daemon):
    chat = {"messages": user("go"), "tools": TOOLS, "stream_options": {"include_usage": True}}
    responses = {"input": "go", "tools": [{"type": "function", **TOOLS[0]["function"]}]}
    parts = {}
    for route, request in (("/v1/chat/completions", chat), ("/v1/responses", responses)):
        whole, streamed = parts[route], parts[f"{route}, streamed"] = [], []
        for said in ("<think>Hm.</think>Hello.", tagged("ping")):
            body = {**request, "temperature": 1, "enable_thinking": "think" in said}
            daemon.sim.says(said)
            whole += shape(daemon.http.post(route, json=body).json())
            daemon.sim.says(said)
            for event in stream_events(daemon.http.post(route, json={**body, "stream": True})):
                streamed += [event] if event == "[DONE]" else shape(event)
                streamed += [f".type = {event['type']}"] if "type" in event else []
    return parts


def errors(daemon):
    http = daemon.http
    broken_tool = {"type": "function", "function": {"name": "f", "parameters": {"$ref": "#/x"}}}
    daemon.sim.says("<tool_response>\nMade up.\n</tool_response>")
    for case, response in {
        "no messages": daemon.chat([]),
        "not JSON": http.post("/v1/chat/completions", content="{"),
        "a broken schema": daemon.chat(tools=[broken_tool]),
        "two choices": daemon.chat(n=2),
        "a long prompt": daemon.chat("word " * 20_000),
        "a large body": daemon.chat("x" * 2**21),
        "a wrong key": daemon.chat(headers={"Authorization": "Bearer wrong"}),
        "a foreign host": daemon.chat(headers={"Host": "other.example"}),
        "a foreign page": daemon.chat(headers={"Origin": "http://other.example"}),
        "an unknown route": http.get("/v1/nothing"),
        "a wrong method": http.get("/v1/chat/completions"),
        "an invented result": daemon.chat(tools=TOOLS),
    }.items():
        error = response.json()["error"]
        yield f"{case}: {response.status_code} {error['type']} {error['code']}"
        yield from shape(response.json())


def documented_errors():
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    return [code for code in FAULT_CODES if f"`{code}`" in manual]


def bad_output_line(daemon, path):
    daemon.sim.says(tagged("look_up_the_weather"), "I cannot.")
    daemon.chat(tools=TOOLS)
    return shape(json.loads(path.read_text().splitlines()[-1]))


def headers(daemon):
    daemon.sim.says("OK.")
    long_chat = [*user("word " * 20_000), {"role": "assistant", "content": "Yes."}, *user("go")]
    for case, response in {
        "a stream": daemon.chat(stream=True),
        "a trimmed chat": daemon.chat(long_chat),
        "a listed page": daemon.chat(headers={"Origin": ORIGIN}),
        "a listed host": daemon.chat(headers={"Host": "board.example"}),
        "X-Api-Key": daemon.chat(headers={"Authorization": "", "X-Api-Key": KEY}),
        "no key": daemon.chat(headers={"Authorization": ""}),
    }.items():
        yield f"{case}: {response.status_code}"
        for name, values in response.headers.items():
            if name not in ("date", "server", "content-length", "transfer-encoding"):
                yield from (f"{case}: {name}: {value}" for value in values.split(", "))


def status_routes(daemon):
    paths = ("/", "/healthz", "/readyz", "/models", "/models/any", "/metrics", "/openapi.json")
    answers = {path: daemon.http.get(path) for bare in paths for path in (bare, f"/v1{bare}")}
    routes = [f"GET {path}: {answer.status_code}" for path, answer in answers.items()]
    for path, methods in answers["/openapi.json"].json()["paths"].items():
        routes += [f"{method.upper()} {path} is described" for method in methods]
    text = answers["/metrics"].text
    metrics = re.findall(r"^# TYPE (rkagent_.*)", text, re.M)
    for name, labels in re.findall(r"^(rkagent_\w+_total)\{(.*)\}", text, re.M):
        metrics += [f"{name} {label}" for label in labels.split(",")]
    bodies = {path: shape(answers[path].json()) for path in ("/healthz", "/readyz", "/v1/models")}
    return {"routes": routes, "metrics": metrics, **bodies}


def installed_names():
    units = (ROOT / "packaging/systemd").glob("rkagent-*")
    init = (ROOT / "packaging/init.rc").read_text()
    return {
        "make targets": re.findall(r"^([a-z][\w-]*):", (ROOT / "Makefile").read_text(), re.M),
        "systemd units": [unit.name for unit in units],
        "Android services": re.findall(r"^service (\w+)", init, re.M),
        "Android properties": re.findall(r"property:([\w.]*rkllm[\w.]*)", init),
    }


def python_names():
    from rkagent_server.agent import ToolError, tool

    for offered in (tool, ToolError):
        for place, parameter in enumerate(inspect.signature(offered).parameters.values()):
            by_name = parameter.kind is parameter.KEYWORD_ONLY
            yield f"{offered.__name__}: {'keyword' if by_name else place} {parameter.name}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(observe(Path(scratch)), indent=2))
