"""The figures of docs/performance.md that do not come from rkagent bench.

python -m scripts.measure modelled     board time by the cost model, from simulated counts
python -m scripts.measure footprint    the daemon's own time and memory
python -m scripts.measure isolation    what a child process costs
python -m scripts.measure scaling      time and memory as a request grows
python -m scripts.measure rate GGUF    token rate against a bare llama-cpp-python loop
    python -m scripts.measure steering GGUF  warm time to a call, with steering and without
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median

from tests.support.daemon import DEVICE_TOOLS, Daemon, tagged, user, wait_until
from tests.support.processes import children, cpu_seconds, peak_resident_mb, resident_mb
from tests.support.simulator import Simulator


@contextmanager
def simulator(abi="1.3", **settings):
    with tempfile.TemporaryDirectory() as folder:
        yield Simulator(folder, abi, **settings)


def command(daemon, value):
    daemon.sim.says(tagged("set_brightness", value=value))
    daemon.sim.forget()
    assert daemon.calls(f"把亮度调到{value}", tools=DEVICE_TOOLS)
    return daemon.sim.modelled_seconds()


def warm(daemon):
    """Return the time of the first, cold command."""
    cold = command(daemon, 110)
    command(daemon, 220)
    wait_until(lambda: "Saved a prefix" in daemon.log())
    command(daemon, 130)
    return cold


def modelled():
    summary = [*user("x"), {"role": "assistant", "content": "[device action] x"}]
    summary.append({"role": "tool", "content": "done"})
    for abi in ("1.2", "1.3"):
        figures = {}
        with simulator(abi) as sim:
            with Daemon(sim) as daemon:
                figures["cold"] = warm(daemon)
                figures["warm"] = command(daemon, 250)
                for name, messages in (("a summary", summary), ("small talk", user("a joke"))):
                    sim.says("OK.")
                    daemon.reply(messages)
                    figures[f"after {name}"] = command(daemon, 150)
            with Daemon(sim) as daemon:
                figures["after a restart"] = command(daemon, 150)
        for name, faults, flags in (
            ("a resume loses the prefix", {"resume_loses_prefix": True}, ()),
            ("no prefix reuse", {"no_prefix_reuse": True}, ()),
            ("warm, --steering off", {}, ("--steering", "off")),
        ):
            with simulator(abi, **faults) as sim, Daemon(sim, *flags) as daemon:
                warm(daemon)
                figures[name] = command(daemon, 250)
        for name, seconds in figures.items():
            print(f"ABI {abi}, {name}: {seconds:.2f} s, modelled")


def footprint():
    with simulator() as sim:
        starts = []
        for _ in range(5):
            started = time.monotonic()
            with Daemon(sim, wait=False) as daemon:
                daemon.health()
                starts.append(time.monotonic() - started)
        print(f"exec to the first /healthz: {median(starts):.2f} s, median of 5")
        with Daemon(sim) as daemon:
            pid = daemon.process.pid
            warm(daemon)
            sim.says(" ".join(f"w{number}" for number in range(1000)))
            # The simulator runs in the same process, and its share is counted as the daemon's.
            sim.configure(token_ms=2)
            before = cpu_seconds(pid)
            daemon.chat(stream=True, max_tokens=3000)
            print(f"CPU a streamed token: {(cpu_seconds(pid) - before) / 3:.3f} ms")
            print(f"resident, after calls and a stream: {resident_mb(pid)} MB")
            before = cpu_seconds(pid)
            time.sleep(20)
            print(f"CPU when idle: {(cpu_seconds(pid) - before) / 20:.3%} of a core")


def isolation():
    def cost(daemon):
        pids = [daemon.process.pid, *children(daemon.process.pid)]
        before = sum(map(cpu_seconds, pids))
        daemon.chat(stream=True, max_tokens=2000)
        return (sum(map(cpu_seconds, pids)) - before) / 2, sum(map(resident_mb, pids))

    with simulator(token_ms=2) as sim, Daemon(sim) as alone, Daemon(sim, "--isolate") as apart:
        sim.says(" ".join(f"w{number}" for number in range(1000)))
        rounds = [(cost(alone), cost(apart)) for _ in range(7)]
    added = [with_child[0] - without[0] for without, with_child in rounds]
    spread = f"{min(added):+.3f} to {max(added):+.3f}"
    print(f"CPU a token: {median(added):+.3f} ms, median of 7 ({spread})")
    print(f"resident: {rounds[-1][0][1]:.1f} MB alone, {rounds[-1][1][1]:.1f} MB with the child")


def request_of(scale):
    """At 1, a usual request: eleven tools and ten messages."""
    tools = [
        {"function": {**tool["function"], "name": f"{tool['function']['name']}{copy}"}}
        for copy in range(min(scale, 11))
        for tool in DEVICE_TOOLS
    ]
    roles = ["user", "assistant"] * 5 * scale
    return {"tools": tools, "messages": [{"role": r, "content": "some words " * 9} for r in roles]}


def scaling():
    for scale in (1, 10, 200):
        with (
            simulator(context_limit=16384) as sim,
            Daemon(sim, "--context", "16384", "--overflow", "trim") as daemon,
            ThreadPoolExecutor() as pool,
        ):
            pid, request = daemon.process.pid, request_of(scale)
            daemon.reply(tools=DEVICE_TOOLS)
            memory, spent, waits = resident_mb(pid), cpu_seconds(pid), []
            for _ in range(10):
                daemon.reply(**request)
            spent = (cpu_seconds(pid) - spent) / 10
            load = pool.submit(lambda r: [daemon.reply(**r) for _ in range(10)], request)
            while not load.done():
                started = time.monotonic()
                daemon.health()
                waits.append(time.monotonic() - started)
            grown = peak_resident_mb(pid) - memory
            print(
                f"{len(request['tools'])} tools, {len(request['messages'])} messages: "
                f"{spent * 1000:.0f} ms of CPU, peak {grown:+.1f} MB; /healthz meanwhile "
                f"{median(waits) * 1000:.1f} ms median, {max(waits) * 1000:.0f} ms at most"
            )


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


if __name__ == "__main__":
    measures = {
        measure.__name__: measure
        for measure in (modelled, footprint, isolation, scaling, rate, steering)
    }
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("gguf", nargs="?")
    args = parser.parse_args()
    measures[args.measure](*filter(None, [args.gguf]))
