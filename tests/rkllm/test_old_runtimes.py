"""Runtimes 1.1.x, 1.2.0 and 1.2.1b1, in their reduced mode."""

import pytest

from tests.support.daemon import DEVICE_TOOLS, Daemon, stream_events, tagged, user, wait_until
from tests.support.simulator import OLD_ABIS, Simulator

pytestmark = pytest.mark.slow

BRIGHTER = tagged("set_brightness", value=150)
BRIGHTER_CALL = [("set_brightness", {"value": 150})]


@pytest.fixture(params=OLD_ABIS)
def old(shared_daemon, request):
    return shared_daemon(abi=request.param)


def test_the_reduced_mode_is_announced(old):
    health = old.health()
    assert health["runtime"].startswith(f"librkllmrt {old.sim.abi}")
    assert (health["steering"], health["per_request_sampling"]) == (False, False)
    (warning,) = health["warnings"]
    assert "reduced mode" in warning and warning in old.log()


def test_chat_works_whole_and_streamed(old):
    old.sim.says("The moon is 🌙.")
    reply = old.reply("What is in the sky at night?")
    assert reply["choices"][0]["message"]["content"] == "The moon is 🌙."
    run = old.sim.runs()[-1]
    assert run["raw"] and run["prompt"].startswith("<|im_start|>")
    assert reply["usage"]["prompt_tokens"] == pytest.approx(run["prefilled"] + run["cached"], 0.7)
    chunks = stream_events(old.chat(stream=True))[:-1]
    assert "".join(c["choices"][0]["delta"].get("content") or "" for c in chunks) == run[
        "reply"
    ].removesuffix("<|im_end|>")


def test_a_reply_ends_at_its_limit(old):
    old.sim.says("word " * 50)
    choice = old.reply(max_tokens=3)["choices"][0]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("length", "word word word")


def test_a_client_that_leaves_ends_the_run(old):
    old.sim.says("".join(f"{number} sheep, " for number in range(500)), "Next.")
    old.sim.configure(token_ms=5)
    body = {"messages": user("Count sheep."), "stream": True}
    with old.http.stream("POST", "/v1/chat/completions", json=body) as response:
        next(line for line in response.iter_lines() if "sheep" in line)
    old.sim.wait_for(lambda event: event.get("ended") == "aborted")
    assert old.message()["content"] == "Next."


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_tool_calls_work_with_no_pause(old, choice):
    old.sim.says(BRIGHTER)
    assert old.calls(tools=DEVICE_TOOLS, tool_choice=choice) == BRIGHTER_CALL
    assert [run["resumed"] for run in old.sim.runs()] == [False]


def test_an_estimate_lets_a_long_prompt_in_and_keeps_an_overlong_one_out(old):
    assert old.message("the little garden " * 800)["content"] == "OK."
    old.sim.forget()
    assert (
        old.chat("the little garden " * 1500).json()["error"]["code"] == "context_length_exceeded"
    )
    assert old.sim.runs() == []


def test_1_1_is_kept_to_what_it_can_do(tmp_path):
    sim = Simulator(tmp_path, "1.1", silent_eos=True)
    sim.says("2", "2", BRIGHTER)
    flags = ["--context", "8192", "--steering", "on", "--temperature", "0.5", "--top-p", "0.25"]
    with Daemon(sim, *flags) as daemon:
        assert (daemon.health()["context"], daemon.health()["steering"]) == (4096, False)
        init = sim.events()[0]
        assert (init["sampling"]["temperature"], init["sampling"]["top_p"]) == (0.5, 0.25)
        assert init["domain"] == 1
        for _ in range(2):
            reply = daemon.reply(tools=DEVICE_TOOLS)
            assert reply["choices"][0]["finish_reason"] == "tool_calls"
            assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
        assert not daemon.cache.exists()


def test_1_1_asks_for_a_template_before_it_loads_anything(tmp_path):
    with Daemon(Simulator(tmp_path, "1.1", model_name="mystery.rkllm")) as daemon:
        assert "applies no chat template" in daemon.health()["error"]
        assert daemon.sim.events() == []


def test_1_2_0_chats_in_its_own_template_and_says_that_it_takes_no_tools(tmp_path):
    with Daemon(Simulator(tmp_path, "1.2.0", model_name="mystery.rkllm")) as daemon:
        assert daemon.message()["content"] == "OK."
        response = daemon.chat(tools=DEVICE_TOOLS)
        assert response.status_code == 400 and "--template" in response.text


def test_1_2_0_spares_each_call_its_prefill_with_a_snapshot(tmp_path):
    with Daemon(Simulator(tmp_path, "1.2.0")) as daemon:
        daemon.sim.says(BRIGHTER)
        for _ in range(2):
            daemon.calls(tools=DEVICE_TOOLS)
        wait_until(lambda: "Saved a prefix" in daemon.log(), timeout=10)
        for _ in range(3):
            daemon.sim.says("OK.", BRIGHTER)
            daemon.reply("Something else, which takes the cache.")
            usage = daemon.reply(tools=DEVICE_TOOLS)["usage"]
            run = daemon.sim.runs()[-1]
            assert run["cached"] > 10 * run["prefilled"]
            assert 0 < usage["prompt_tokens_details"]["cached_tokens"] <= usage["prompt_tokens"]
