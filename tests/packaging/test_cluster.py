import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.cluster import cluster
from tests.support.daemon import Daemon, user, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

CHAT = "/v1/chat/completions"
SYSTEM = [{"role": "system", "content": "Be brief."}]


@pytest.fixture
def started(need, tmp_path):
    need("haproxy")
    # A stall never ends a held run, so that only the behaviour under test can.
    with cluster(tmp_path, "--stall-timeout=600") as (proxy, boards):
        for board in boards.values():
            board.sim.says("one two three four five six seven eight")
            board.sim.forget()
        yield proxy, boards
        hold(boards, False)


def hold(boards, on=True, tokens=3):
    """Make each run stop after so many tokens, until released or aborted."""
    for board in boards.values():
        board.sim.configure(hang="abortable" if on else None, hang_after=tokens)


def running(boards):
    def has_run(board):
        return any(run["ended"] is None and not run["save_to"] for run in board.sim.runs())

    return [name for name, board in boards.items() if has_run(board)]


def ask(proxy, messages, **fields):
    try:
        reply = proxy.post(CHAT, json={"messages": messages, **fields})
    except httpx.TransportError:
        return None
    return reply.headers["X-Board"] if reply.status_code == 200 else None


def test_a_token_arrives_while_its_run_is_still_going(started):
    proxy, boards = started
    hold(boards)
    with proxy.stream("POST", CHAT, json={"messages": user("count"), "stream": True}) as reply:
        lines = reply.iter_lines()
        next(line for line in lines if "one" in line)
        assert running(boards) == [reply.headers["X-Board"]]
        hold(boards, False)
        assert "data: [DONE]" in lines


@pytest.mark.parametrize("stream", [True, False])
def test_a_disconnect_aborts_the_run(started, stream):
    proxy, boards = started
    # A token that came after the disconnect would end the run by a pause, with no abort.
    hold(boards, tokens=0)
    body = json.dumps({"messages": user("count"), "stream": stream})
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    with socket.create_connection(("127.0.0.1", proxy.base_url.port)) as client:
        client.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
        (name,) = wait_until(lambda: running(boards))
    assert boards[name].sim.wait_for(lambda event: event.get("ended") == "aborted")


def test_each_board_gets_one_request_at_a_time_and_lookups_do_not_wait(started):
    proxy, boards = started
    hold(boards)
    with ThreadPoolExecutor(7) as pool:
        # The same words, so that staying on one board would leave two idle.
        asked = [pool.submit(ask, proxy, user("hello")) for _ in range(7)]
        wait_until(lambda: len(running(boards)) == 3)
        assert proxy.get("/v1/models").status_code == 200
        assert [board.health()["queued"] for board in boards.values()] == [0, 0, 0]
        hold(boards, False)
    assert {each.result() for each in asked} == set(boards)


def test_a_conversation_stays_on_its_board(started):
    proxy, boards = started
    openings = [
        user("plain"),
        [*SYSTEM, *user("after a system message")],
        [*SYSTEM, *user([{"type": "text", "text": "in parts"}])],
        user([{"type": "text", "text": "长" * 1000}]),
    ]
    homes = [ask(proxy, opening) for opening in openings]
    assert set(homes) == set(boards)
    for turns in (1, 2):
        later = [{"role": "assistant", "content": "Yes."}, *user("And then?")] * turns
        assert [ask(proxy, opening + later) for opening in openings] == homes
    assert len({ask(proxy, user(f"topic {n}"), prompt_cache_key="mine") for n in range(4)}) == 1
    inputs = ["a story", user("a story"), [*SYSTEM, *user("a story")], "a story"]
    replies = [proxy.post("/v1/responses", json={"input": each}) for each in inputs]
    assert len({reply.raise_for_status().headers["X-Board"] for reply in replies}) == 1


def test_a_conversation_moves_rather_than_wait_for_its_board(started):
    proxy, boards = started
    home = ask(proxy, user("hello"))
    hold({home: boards[home]})
    with proxy.stream("POST", CHAT, json={"messages": user("hello"), "stream": True}) as held:
        assert held.headers["X-Board"] == home
        new_home = ask(proxy, user("hello"))
    assert new_home in set(boards) - {home}
    assert ask(proxy, user("hello")) == new_home


@pytest.mark.parametrize("stream", [True, False])
def test_killing_a_daemon_loses_at_most_the_request_that_it_was_running(started, stream):
    proxy, boards = started
    hold(boards)
    with ThreadPoolExecutor(9) as pool:
        asked = {
            f"number {n}": pool.submit(ask, proxy, user(f"number {n}"), stream=stream)
            for n in range(9)
        }
        wait_until(lambda: len(running(boards)) == 3)
        victim = boards["board2"]
        wait_until(lambda: victim.sim.counters()["delivered"] >= 3 and victim.health()["busy"])
        victim.process.kill()
        victim.process.wait()
        hold(boards, False)
    lost = [sentence for sentence, answer in asked.items() if answer.result() is None]
    # One that is not streamed has had no answer yet, and is sent to another board.
    assert len(lost) <= stream
    assert all(sentence in victim.sim.runs()[-1]["prompt"] for sentence in lost)


def test_a_board_gets_requests_only_while_it_is_ready(started):
    proxy, boards = started
    old = boards["board1"]
    old.process.kill()
    old.process.wait()
    assert {ask(proxy, user(f"down {n}")) for n in range(4)} == {"board2", "board3"}
    old.sim.configure(init_hang=True)
    with Daemon(old.sim, f"--port={old.port}", wait=False):
        assert {ask(proxy, user(f"loading {n}")) for n in range(4)} == {"board2", "board3"}
        old.sim.configure(init_hang=False)
        sentences = (f"back {n}" for n in range(10**6))
        wait_until(lambda: ask(proxy, user(next(sentences))) == "board1")
