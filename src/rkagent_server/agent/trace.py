"""Runs as JSON Lines: recorded a step at a time, and read back as events."""

import json
import os
import secrets
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rkagent_server.agent.events import Action, Event, Outcome, Tokens, Waiting, Words
from rkagent_server.agent.stream import Reply
from rkagent_server.conversation import Json
from rkagent_server.textfiles import decode_text

VERSION = 1
RUNS_KEPT = 100


class Recorder:
    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._runs: deque[list[str]] = deque(maxlen=RUNS_KEPT)
        self._run = ""
        if path:
            append(path, "")  # a bad path is found out before anything runs

    def export(self) -> str:
        return "".join(line for run in self._runs for line in run)

    def begin(self, question: str, tools: Sequence[str]) -> None:
        self._run = secrets.token_hex(6)
        self._runs.append([])
        self._step("request", {"question": question}, {"tools": list(tools)})

    def reply(self, body: Json, reply: Reply, seconds: float) -> None:
        tools = [tool["function"]["name"] for tool in body.get("tools", [])]
        sent = {"model": body["model"], "messages": body["messages"], "tools": tools}
        calls = [{"tool": call.name, "arguments": call.arguments} for call in reply.calls]
        got = {"text": reply.text, "calls": calls, "reasoned": reply.reasoned}
        self._step("model", sent, got | {"finish": reply.finish}, seconds, reply.tokens)

    def action(self, action: Action) -> None:
        result = {"status": action.status, "code": action.code, "output": action.output}
        call = {"tool": action.tool, "arguments": action.arguments}
        self._step("action", call, result, action.seconds)

    def end(self, outcome: Outcome) -> None:
        result = {key: getattr(outcome, key) for key in ("ending", "reason", "message", "answer")}
        self._step("end", {}, result, outcome.seconds, outcome.tokens)

    def _step(
        self, kind: str, sent: Json, got: Json, seconds: float = 0, tokens: Tokens | None = None
    ) -> None:
        step = {
            "version": VERSION,
            "run": self._run,
            "step": len(self._runs[-1]),
            "kind": kind,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "seconds": round(seconds, 3),
            "input": sent,
            "output": got,
            "tokens": asdict(tokens or Tokens()),
        }
        line = json.dumps(step, ensure_ascii=False) + "\n"
        self._runs[-1].append(line)
        if self._path:
            try:
                append(self._path, line)
            except ValueError as error:  # a full disk must not hide the result of an action
                print(f"rkagent: the trace stops here: {error}", file=sys.stderr)
                self._path = None


def append(path: Path, text: str) -> None:
    """A trace holds the user's words, so a new file is private. Raise ValueError."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        with os.fdopen(descriptor, "ab") as file:
            file.write(text.encode(errors="backslashreplace"))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None


@dataclass
class RecordedRun:
    question: str
    events: list[Event] = field(default_factory=list)


_ACTION = TypeAdapter(Action)
_OUTCOME = TypeAdapter(Outcome)
_TEXT = TypeAdapter(str)


def read_runs(path: Path) -> list[RecordedRun]:
    """Raise ValueError with the file, the line and the cause."""
    runs: dict[str, RecordedRun] = {}
    for number, line in _lines(path):
        try:
            _add_step(runs, json.loads(line))
        except json.JSONDecodeError as error:
            raise ValueError(f"{path}:{number}: not JSON: {error.msg}") from None
        except KeyError as error:
            raise ValueError(f"{path}:{number}: not a step: it has no {error}") from None
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join(map(str, [*first["loc"], first["msg"]]))
            raise ValueError(f"{path}:{number}: not a step: {cause}") from None
        except (TypeError, RecursionError):
            raise ValueError(f"{path}:{number}: not a step of an rkagent trace") from None
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
    if not runs:
        raise ValueError(f"{path}: it holds no runs")
    for run in runs.values():
        if not (run.events and isinstance(run.events[-1], Outcome)):
            verdict = {"ending": "stopped", "reason": "stopped", "answer": ""}
            verdict["message"] = "The trace ends before this run did."
            run.events.append(_outcome(run, {"output": verdict, "tokens": {}, "seconds": 0}))
    return list(runs.values())


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        text = decode_text(path.read_bytes())
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    lines = enumerate(text.split("\n"), 1)  # not splitlines: a string may hold U+2028
    return ((number, line) for number, line in lines if line.strip())


def _add_step(runs: dict[str, RecordedRun], step: Any) -> None:
    if (version := step["version"]) != VERSION:
        raise ValueError(f"version {version!r}, but this rkagent reads only the number {VERSION}")
    if step["kind"] == "request":
        runs[step["run"]] = RecordedRun(_TEXT.validate_python(step["input"]["question"]))
        return
    if (run := runs.get(step["run"])) is None:
        raise ValueError("this step comes before the request of its run")
    if step["kind"] == "model":
        if step["output"]["reasoned"]:
            run.events.append(Waiting("thinking"))
        if text := _TEXT.validate_python(step["output"]["text"]):
            run.events.append(Words(text))
    elif step["kind"] == "action":
        fields = {**step["input"], **step["output"], "seconds": step["seconds"]}
        run.events.append(_ACTION.validate_python(fields))
    elif step["kind"] == "end":
        run.events.append(_outcome(run, step))
    else:
        raise ValueError(f"unknown kind of step {step['kind']!r}")


def _outcome(run: RecordedRun, step: Json) -> Outcome:
    actions = [event for event in run.events if isinstance(event, Action)]
    totals = {"tokens": step["tokens"], "seconds": step["seconds"]}
    return _OUTCOME.validate_python(
        {**step["output"], **totals, "question": run.question, "actions": actions}
    )
