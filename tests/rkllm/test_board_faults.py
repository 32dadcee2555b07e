"""What the daemon makes of the faults that a board shows on its first day."""

from contextlib import suppress

import httpx
import pytest

from tests.support.daemon import DEVICE_TOOLS, Daemon, stream_events, tagged, user, wait_until
from tests.support.simulator import Simulator

pytestmark = pytest.mark.slow

SENTENCE = "The kettle is on the stove."


def test_a_prompt_that_the_runtime_refuses_is_too_long(served_on_both):
    # The estimate lets it through, since another tokenizer might take three digits at once.
    response = served_on_both.chat("7" * 4500)
    assert response.json()["error"]["code"] == "context_length_exceeded"
    assert served_on_both.sim.runs()[-1]["ended"] == "overflow"


@pytest.mark.parametrize("abi", ["1.1", "1.2", "1.3"])
@pytest.mark.parametrize(("how", "after"), [("matmul", 0), ("submit", 3)])
def test_nonsense_is_neither_served_nor_remembered(shared_daemon, abi, how, after):
    daemon, question = shared_daemon(abi=abi), f"Where is the kettle, after {how}?"
    daemon.sim.says(SENTENCE)
    daemon.sim.configure(npu_fails=how, npu_fails_after=after)
    response = daemon.chat(question, headers={})
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (502, "npu_failed")
    assert "driver" in error["message"] and how in error["message"]
    assert daemon.health()["npu_error"] == error["message"]
    assert daemon.sim.runs()[-1]["delivered"] == after + 1

    daemon.sim.configure(npu_fails=None)
    assert daemon.message(question, headers={})["content"] == SENTENCE
    assert daemon.sim.runs()[-1]["cached"] == 0
    assert daemon.health()["npu_error"] is None


def test_a_stream_ends_with_an_error_before_the_first_bad_token(served):
    served.sim.says(SENTENCE)
    served.sim.configure(npu_fails=True, npu_fails_after=3, tokens_after_abort=2)
    response = served.chat(stream=True)
    events = [event for event in stream_events(response) if event != "[DONE]"]
    assert events[-1]["error"]["code"] == "npu_failed"
    said = "".join(event["choices"][0]["delta"].get("content") or "" for event in events[:-1])
    assert said and SENTENCE.startswith(said)


def test_a_call_is_not_served_when_the_npu_fails_inside_it(served):
    served.sim.says(tagged("set_brightness", value=150))
    served.sim.configure(npu_fails=True, npu_fails_after=2, clear_keeps_pause=True)
    assert served.chat(tools=DEVICE_TOOLS).json()["error"]["code"] == "npu_failed"
    served.sim.configure(npu_fails=None)
    assert served.calls(tools=DEVICE_TOOLS) == [("set_brightness", {"value": 150})]


def test_no_snapshot_is_kept_of_a_prefill_that_failed(tmp_path):
    with Daemon(Simulator(tmp_path)) as daemon:
        daemon.sim.configure(npu_fails=True)
        for _ in range(2):
            assert daemon.chat(tools=DEVICE_TOOLS).status_code == 502
        wait_until(lambda: "could not be saved" in daemon.log())
        assert any(run["save_to"] for run in daemon.sim.runs())
        assert [path for path in daemon.cache.rglob("*") if path.stat().st_size] == []


def test_an_old_driver_fails_the_load_by_name_with_no_second_try(tmp_path):
    with Daemon(Simulator(tmp_path, driver="0.8.2", npu_fails=True)) as daemon:
        assert "rknpu 0.8.2, is too old" in daemon.health()["error"]
        calls = [event["call"] for event in daemon.sim.events()]
        assert (calls.count("init"), calls[-1]) == (1, "destroy")
        assert daemon.log().count("ERROR matmul") == 1


def test_an_old_driver_that_works_is_named_at_the_start(tmp_path):
    with Daemon(Simulator(tmp_path, driver="0.9.6")) as daemon:
        (warning,) = daemon.health()["warnings"]
        assert "rknpu 0.9.6" in warning and warning in daemon.log()
        assert daemon.message()["content"] == "OK."


def test_a_file_with_no_template_is_not_served_bare_prompts(tmp_path):
    with Daemon(Simulator(tmp_path, model_name="mystery.rkllm", no_template=True)) as daemon:
        assert "name its family with --template" in daemon.health()["error"]


@pytest.mark.parametrize(
    ("soc", "flags", "domain"),
    [("", (), 1), ("rk3562", (), 0), ("rk3562", ("--base-domain-id", "2"), 2)],
)
def test_the_model_keeps_out_of_the_domain_of_rknn_programs(tmp_path, soc, flags, domain):
    (tmp_path / "proc/device-tree").mkdir(parents=True)
    (tmp_path / "proc/device-tree/compatible").write_text(f"rockchip,{soc}\0")
    with Daemon(Simulator(tmp_path), "--host-root", tmp_path, *flags) as daemon:
        assert daemon.sim.events()[0]["domain"] == domain


@pytest.mark.parametrize("fault", [{"run_crash": True}, {"hang": "forever"}])
def test_a_stack_dump_reaches_the_log(tmp_path, fault):
    with Daemon(Simulator(tmp_path), "--stall-timeout", "0.3") as daemon:
        daemon.sim.configure(**fault)
        with suppress(httpx.TransportError):
            daemon.chat(user("Hello"))
        assert daemon.process.wait(30) != 0
        assert "rkllm/handle.py" in daemon.log()
