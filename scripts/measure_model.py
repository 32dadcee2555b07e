"""Measurements with a real model, on the CPU backend."""

import json
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.daemon import DATA, DEVICE_TOOLS, Daemon, user
from tests.support.rkagent import ask, prefixes_file

PATIENT = ("--stall-timeout", "300")


def rate(gguf):
    from llama_cpp import Llama

    from rkagent_server.cpu.backend import default_threads

    question, count, threads = "Write a long story about a lighthouse.", 100, default_threads()
    bare = Llama(gguf, n_ctx=4096, n_threads=threads, n_threads_batch=threads, verbose=False)
    prompt = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    with Daemon(None, "--model", gguf) as daemon:
        ratios = []
        for _ in range(5):
            tokens = bare.generate(bare.tokenize(prompt.encode(), special=True), temp=0)
            times = [time.monotonic() for _ in zip(tokens, range(count), strict=False)]
            theirs = (count - 1) / (times[-1] - times[0])
            request = {"messages": user(question), "max_tokens": count, "stream": True}
            fresh = {"Cache-Control": "no-cache"}
            with daemon.http.stream(
                "POST", "/v1/chat/completions", json=request, headers=fresh
            ) as r:
                times = [time.monotonic() for line in r.iter_lines() if '"content"' in line]
            ours = (len(times) - 1) / (times[-1] - times[0])
            ratios.append(ours / theirs)
            print(f"daemon {ours:.2f}, bare loop {theirs:.2f} tokens a second")
        print(f"median ratio {median(ratios):.3f}")


def time_to_call(daemon, sentence):
    request = {"messages": user(sentence), "tools": DEVICE_TOOLS, "stream": True}
    started = time.monotonic()
    with daemon.http.stream("POST", "/v1/chat/completions", json=request) as response:
        times = [time.monotonic() for line in response.iter_lines() if '"tool_calls":[' in line]
    return times[0] - started


def steering(gguf):
    flags = ("--model", gguf, "--cache-size", "0", "--steering")
    with Daemon(None, *flags, "on") as on, Daemon(None, *flags, "off") as off:
        forms = ("把亮度调到{}", "Set the brightness to {}")
        sentences = [forms[n % 2].format(111 + 13 * n) for n in range(11)]
        _, *warm_rounds = [(time_to_call(on, s), time_to_call(off, s)) for s in sentences]
    steered, plain = map(median, zip(*warm_rounds, strict=True))
    print(f"steered {steered:.2f} s, not {plain:.2f} s: {plain / steered:.2f} times, median of 10")


def first(gguf):
    def timed(daemon, value):
        started = time.monotonic()
        outcome = ask(daemon, f"把亮度调到{value}", "--silence-timeout", "300", "--timeout", "600")
        assert outcome["ending"] == "done", outcome
        return time.monotonic() - started

    with tempfile.TemporaryDirectory() as folder:
        flags = ("--model", gguf, "--cache-dir", folder, "--preload", prefixes_file(folder))
        for start in ("the first start", "a restart"):
            started = time.monotonic()
            with Daemon(None, *flags, *PATIENT) as daemon:
                ready = time.monotonic() - started
                once, *warm = (timed(daemon, value) for value in (150, 120, 210, 180))
            print(
                f"{start}: ready in {ready:.0f} s; the first ask {once:.1f} s, a warm one "
                f"{median(warm):.1f} s (median of 3): {once / median(warm):.2f} times",
                flush=True,
            )


def forms(gguf, every="1"):
    """Right calls on the device commands, or on every nth, with the tools in each form."""
    from rkagent_server.cpu.backend import read_template
    from rkagent_server.prompt.selection import select_format
    from rkagent_server.prompt.shortening import Form, in_form
    from rkagent_server.prompt.turns import tool_json
    from rkagent_server.values.conversation import Message, Tool

    lines = (DATA / "device_commands.jsonl").read_text().splitlines()
    cases = [json.loads(line) for line in lines[:: int(every)]]
    chat_format = select_format(Path(gguf), embedded=read_template(gguf)).format
    whole = [Tool(**tool["function"]) for tool in DEVICE_TOOLS]
    for form in (Form.DENSE, Form.FULL, Form.BARE):
        tools = in_form(whole, form).tools
        # In a context no longer than the tools' JSON, the daemon shows them one to a line.
        length = chat_format.render([Message("user", "?")], tools, False).length.likely
        flags = ("--context", str(4096 if form is Form.FULL else length), "--cache-size", "0")
        wrong, fields = [], {"tools": [tool_json(tool) for tool in tools]}
        with Daemon(None, "--model", gguf, *flags, *PATIENT) as daemon:
            daemon.http.timeout = 900
            for case in cases:
                response = daemon.chat(
                    case["text"], max_tokens=80 if case["calls"] else 8, **fields
                )
                assert response.headers.get("X-Shortened-Tools") == ("dense" if form else None)
                message = response.json()["choices"][0]["message"]
                if not _is_right(message, case["calls"]):
                    wrong.append((case["text"], message))
            tokens = response.json()["usage"]["prompt_tokens"]
        right = f"{len(cases) - len(wrong)} of {len(cases)} right"
        print(f"{form.name.lower()}, {tokens} prompt tokens: {right}", *wrong, sep="\n", flush=True)


def _is_right(message, expected):
    def spelled(calls):
        return sorted(json.dumps(call, sort_keys=True).lower() for call in calls)

    made = (call["function"] for call in message.get("tool_calls", []))
    calls = [{"name": call["name"], "arguments": json.loads(call["arguments"])} for call in made]
    return spelled(calls) == spelled(expected) and bool(calls or message["content"])
