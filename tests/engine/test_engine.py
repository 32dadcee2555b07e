import asyncio
import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from rkagent_server.engine.ticket import Ticket
from rkagent_server.routes import delivery
from rkagent_server.routes.openai.chat_encoder import ChatEncoder
from rkagent_server.values.events import Text
from tests.support.daemon import Daemon, user, wait_until
from tests.support.simulator import Simulator

LONG = " ".join(f"w{number}" for number in range(900))


def ask(client, text="go ahead", **options):
    return client.chat.completions.create(model="any", messages=user(text), **options)


def content(client, text="go ahead"):
    return ask(client, text).choices[0].message.content


def is_run(event):
    return event["call"] == "run"


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_the_model_and_colours_nothing(served_on_both, stream):
    daemon, client = served_on_both, served_on_both.openai()
    daemon.sim.configure(token_ms=20, tokens_after_abort=3, abort_poisons_cache=True)
    daemon.sim.says(LONG, "Mine.")
    if stream:
        with ask(client, stream=True) as chunks:
            next(chunk for chunk in chunks if chunk.choices[0].delta.content)
    else:
        with pytest.raises(openai.APITimeoutError):
            ask(client, timeout=0.5)
    assert content(client) == "Mine."
    assert daemon.sim.runs()[0]["delivered"] < 400
    assert daemon.sim.counters()["overlapped"] == 0


def test_a_client_that_leaves_a_silent_run_has_it_aborted(served):
    served.sim.configure(hang="abortable")
    with ask(served.openai(), stream=True):
        served.sim.wait_for(is_run)
    served.wait_idle()
    assert served.sim.runs()[0]["ended"] == "aborted"


def test_the_queue_is_first_come_and_then_refuses(served):
    served.sim.configure(hang="abortable", echo=True)
    client = served.openai()
    streams = [ask(client, "[[n0]]", stream=True)]
    served.sim.wait_for(is_run)
    streams += [ask(client, f"[[n{number}]]", stream=True) for number in range(1, 9)]
    assert (served.health()["busy"], served.health()["queued"]) == (True, 8)
    with pytest.raises(openai.InternalServerError) as refusal:
        ask(client)
    assert refusal.value.status_code == 503 and refusal.value.response.headers["Retry-After"]
    streams.pop(3).close()
    wait_until(lambda: served.health()["queued"] == 7)
    served.sim.configure(hang=None)
    replies = ["".join(c.choices[0].delta.content or "" for c in stream) for stream in streams]
    assert replies == [run["reply"].removesuffix("<|im_end|>") for run in served.sim.runs()]
    assert replies == [f"n{number}" for number in (0, 1, 2, 4, 5, 6, 7, 8)]


def test_with_no_queue_only_a_busy_model_refuses(tmp_path):
    with Daemon(Simulator(tmp_path), "--max-queue", "0") as daemon:
        assert {daemon.chat().status_code for _ in range(30)} == {200}
        daemon.sim.configure(hang="abortable")
        with ask(daemon.openai(), stream=True):
            assert daemon.chat().status_code == 503


def test_a_client_that_does_not_read_never_stalls_the_model(served):
    served.sim.says(
        " ".join(f"{'x' * 200}{number % 7}{number % 11}" for number in range(1200)), "Mine."
    )
    body = b'{"messages": [{"role": "user", "content": "x"}], "stream": true, "max_tokens": 3600}'
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", served.port))
        stalled.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
            b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
        )
        served.sim.wait_for(is_run)
        assert served.message()["content"] == "Mine."


def test_the_port_answers_during_the_load_and_a_request_waits_for_it(tmp_path):
    sim = Simulator(tmp_path, init_hang=True)
    with Daemon(sim, wait=False) as daemon, ThreadPoolExecutor() as pool:
        waiting = pool.submit(content, daemon.openai())
        wait_until(lambda: daemon.health()["queued"] == 1)
        assert daemon.http.get("/").json()["status"] == "loading"
        assert daemon.http.get("/readyz").status_code == 503
        sim.configure(init_hang=False)
        assert waiting.result() == "OK."
        assert daemon.http.get("/readyz").status_code == 200


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"init_failure": "no_device"}, "NPU cannot be opened"),
        ({"init_failure": "wrong_soc", "init_seems_fine": True}, "another SoC"),
    ],
)
def test_after_a_failed_load_the_daemon_stays_up_and_says_why(tmp_path, fault, cause):
    with Daemon(Simulator(tmp_path, **fault)) as daemon:
        assert daemon.health()["status"] == "failed" and cause in daemon.health()["error"]
        with pytest.raises(openai.InternalServerError, match=cause) as refusal:
            ask(daemon.openai())
        assert refusal.value.response.headers["x-should-retry"] == "false"
        assert daemon.http.get("/readyz").status_code == 503


@pytest.mark.parametrize("kind", ["silent", "callback"])
def test_a_failed_run_is_an_error_and_the_next_one_works(served_on_both, kind):
    daemon, client = served_on_both, served_on_both.openai()
    daemon.sim.configure(run_error=kind, error_after=2)
    daemon.sim.says("one two three")
    with pytest.raises(openai.InternalServerError, match="502 - The run failed"):
        ask(client)
    with pytest.raises(openai.APIError, match="The run failed"):
        list(ask(client, stream=True))
    daemon.sim.configure(run_error=None)
    assert content(client) == "one two three"


def test_a_hung_run_is_aborted_and_one_that_stays_hung_ends_the_process(tmp_path):
    with Daemon(Simulator(tmp_path), "--stall-timeout", "0.7") as daemon:
        client = daemon.openai()
        daemon.sim.configure(hang="abortable", hang_after=1)
        with pytest.raises(openai.InternalServerError, match="no progress"):
            ask(client)
        daemon.sim.configure(hang=None, prefill_ms=1.5)
        assert content(client, "字" * 800) == "OK."  # a prefill longer than the timeout
        daemon.sim.configure(hang="forever", prefill_ms=0)
        with pytest.raises(openai.InternalServerError, match="no progress"):
            ask(client)
        assert daemon.process.wait(20) == 70


@pytest.mark.parametrize("fault", [{"destroy_hang": True, "token_ms": 20}, {"hang": "forever"}])
def test_sigterm_ends_open_streams_with_an_error_and_exits_in_time(tmp_path, fault):
    with Daemon(Simulator(tmp_path)) as daemon:
        daemon.sim.configure(**fault)
        daemon.sim.says(LONG)
        streams = [ask(daemon.openai(), stream=True) for _ in range(2)]
        daemon.process.send_signal(signal.SIGTERM)
        signalled = time.monotonic()
        for stream in streams:
            with pytest.raises(openai.APIError, match="shutting down"):
                list(stream)
        assert daemon.process.wait(10) == 0
        assert time.monotonic() - signalled < 5


def test_runs_wait_until_the_chip_has_cooled(tmp_path):
    zone = tmp_path / "sys/class/thermal/thermal_zone0"
    zone.mkdir(parents=True)
    (zone / "type").write_text("npu-thermal\n")
    (zone / "temp").write_text("91000\n")
    flags = ("--cool-above", "85", "--host-root", tmp_path)
    with Daemon(Simulator(tmp_path), *flags) as daemon, ThreadPoolExecutor() as pool:
        daemon.sim.forget()
        waiting = pool.submit(daemon.message)
        wait_until(lambda: daemon.health()["cooling"])
        assert daemon.metric("rkagent_temperature_celsius") == 91
        assert not daemon.sim.runs()
        (zone / "temp").write_text("70000\n")
        assert waiting.result()["content"] == "OK."
        assert daemon.health()["cooling"] is False


def test_a_silent_stream_is_kept_alive_with_empty_deltas(monkeypatch):
    async def chunks():
        ticket = Ticket()
        encoder = ChatEncoder("m")
        stream = delivery._chunks(ticket, encoder)
        await anext(stream)
        silent = [await anext(stream), await anext(stream)]
        ticket.put(Text('a"'))
        return [
            json.loads(chunk[6:])["choices"][0]["delta"] for chunk in [*silent, await anext(stream)]
        ]

    monkeypatch.setattr(delivery, "KEEP_ALIVE", 0.01)
    assert asyncio.run(chunks()) == [{}, {}, {"content": 'a"'}]
