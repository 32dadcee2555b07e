import os
import signal
from pathlib import Path

import pytest

from rkagent_server.doctor.probe import EXPERIMENTS, Probe
from rkagent_server.rkllm.library import identify
from rkagent_server.rkllm.parameters import LoadOptions
from rkagent_server.values.conversation import Sampling
from tests.support.simulator import OLD_ABIS

# These wait for the model to end its own answer.
NEED_A_SHORT_REPLY = ("end-of-reply", "control-tokens", "pause-on-end")

# Tests that call Probe directly fork pytest, whose other threads hold no lock that a child takes.
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.fixture
def conduct(simulator, monkeypatch):
    def conduct(name, timeout=60, **faults):
        monkeypatch.setenv("RKLLM_SIM_DIR", simulator.env["RKLLM_SIM_DIR"])
        simulator.configure(**faults)
        if name in NEED_A_SHORT_REPLY:
            simulator.says("OK.")
        options = LoadOptions(4096, 1, Sampling())
        probe = Probe(identify(simulator.library, None), simulator.model, options, timeout)
        return dict(probe.findings([name]))[name]

    return conduct


@pytest.mark.parametrize(
    "simulator", [pytest.param("1.2", marks=pytest.mark.slow), "1.3"], indirect=True
)
def test_a_sound_runtime_passes_everything(doctor):
    counting = doctor.probe()
    assert list(counting) == [experiment.name for experiment in EXPERIMENTS]
    assert "max_context_limit: 4096" in "".join(doctor.report["runtime_log"])
    doctor.simulator.says("OK.")
    findings = counting | doctor.probe(*NEED_A_SHORT_REPLY)
    others = {name: each["status"] for name, each in findings.items() if each["status"] != "pass"}
    skipped = ["images", *["token-limit"] * (doctor.simulator.abi == "1.2")]
    assert others == dict.fromkeys(skipped, "skipped")
    assert list(doctor.scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "faults", "status", "words"),
    [
        ("load", {"init_failure": "no_device"}, "failure", "video and render"),
        ("load", {"init_failure": "no_memory", "init_crash": True}, "failure", "enough memory"),
        ("load", {"init_failure": "wrong_soc", "init_seems_fine": True}, "failure", "another SoC"),
        ("load", {"run_crash": True}, "failure", "Segmentation fault"),
        ("load", {"run_error": True}, "failure", "failed with -1"),
        ("load", {"context_limit": 1024}, "pass", "context of 1024"),
        ("load", {"callback_thread": True}, "pass", "another thread"),
        ("load", {"npu_fails": "submit"}, "failure", "likely cause is its driver"),
        ("load", {"npu_fails": "matmul", "driver": "0.8.2"}, "failure", "0.8.2, is too old"),
        ("load", {"driver": "0.9.6"}, "warning", "vendor kernel"),
        ("load", {"init_failure": "domain_full"}, "failure", "--base-domain-id"),
        ("speed", {"npu_fails": True, "npu_fails_after": 20}, "failure", "nonsense"),
        ("long-prompt", {}, "pass", "both lengths"),
        ("end-of-reply", {"no_template": True}, "warning", "--template"),
        ("native-tools", {"no_template": True}, "warning", "no chat template"),
        ("end-of-reply", {"missed_eos": True}, "warning", "went on after"),
        ("raw-mode", {"raw_fails": "refused"}, "warning", "--template runtime"),
        ("raw-mode", {"raw_fails": "run"}, "warning", "--template runtime"),
        ("raw-mode", {"raw_fails": "empty"}, "warning", "says nothing"),
        ("raw-mode", {"raw_fails": "ignored"}, "failure", "still applied"),
        ("pause", {"raw_fails": "refused"}, "skipped", "needs raw mode"),
        ("control-tokens", {"adds_bos": True}, "pass", "gains a BOS"),
        ("control-tokens", {}, "pass", "gains no BOS"),
        ("control-tokens", {"eos": "<the end>"}, "failure", "became"),
        ("token-input", {"token_input_yields_zero": True}, "warning", "only token 0"),
        ("token-input", {"no_token_reuse": True}, "warning", "not reused"),
        ("usage", {"cache_size_fails": True}, "warning", "cannot be exact"),
        ("native-tools", {"reset_keeps_tools": True}, "warning", "After a reset"),
        ("prefix-reuse", {"no_prefix_reuse": True}, "warning", "Qwen3.5"),
        ("cache-file", {"no_prefix_reuse": True}, "pass", "were reused"),
        ("cache-file", {"save_fails": "silent"}, "warning", "no cache file"),
        ("cache-file", {"load_fails": True}, "warning", "failed to load"),
        ("damaged-cache-file", {"damaged_cache_crashes": True}, "warning", "crashed"),
        ("pause", {"pause_unsupported": True}, "warning", "does not pause"),
        ("pause", {"resume_broken": "fresh"}, "warning", "--steering off"),
        ("resume", {"resume_broken": "fresh"}, "warning", "--steering off"),
        ("resume", {"resume_broken": "error"}, "warning", "--steering off"),
        ("prefix-after-resume", {"resume_loses_prefix": True}, "warning", "0 of"),
        ("clear-in-pause", {"clear_keeps_pause": True}, "warning", "does not cancel"),
        ("logits", {}, "pass", "is reused, and is kept"),
        ("logits", {"logits": "goes_on"}, "pass", "is reused"),
        ("logits", {"logits": "no_reuse"}, "pass", "no sign of reuse"),
        ("logits", {"no_prefix_reuse": True}, "pass", "is lost"),
        ("logits", {"logits": "none"}, "warning", "no rows"),
        ("logits", {"logits": "wrong"}, "warning", "next token"),
        ("abort", {"tokens_after_abort": 2}, "pass", "after 2 more"),
        ("abort", {"tokens_after_abort": 99}, "failure", "did not stop"),
        ("abort", {"abort_poisons_cache": True}, "pass", "stops"),
        ("early-abort", {"early_abort_sticks": True}, "warning", "ends the second"),
        ("cache-after-abort", {"abort_poisons_cache": True}, "warning", "spoils"),
        ("cache-after-abort", {"load_after_abort_crashes": True}, "warning", "crashed"),
    ],
)
def test_each_fault_is_found(conduct, name, faults, status, words):
    finding = conduct(name, **faults)
    assert (finding.status, words in f"{finding.detail} {finding.fix}") == (status, True), finding


@pytest.mark.parametrize(
    ("name", "faults", "status"),
    [("load", {"hang": "forever"}, "failure"), ("destroy", {"destroy_hang": True}, "warning")],
)
def test_a_hang_is_a_finding(conduct, name, faults, status):
    finding = conduct(name, timeout=0.3, **faults)
    assert (finding.status, "hung" in finding.detail) == (status, True)


@pytest.mark.parametrize("simulator", OLD_ABIS, indirect=True)
def test_an_old_runtime_is_tried_on_what_it_has_and_no_more(conduct, simulator):
    works = {"load", "speed", "raw-mode", "token-input", "long-prompt", "destroy"}
    works |= {"abort", "early-abort", "cache-after-abort"}
    if simulator.abi != "1.1":
        works |= {"end-of-reply", "cache-file", "damaged-cache-file"}
    for name in sorted((each.name for each in EXPERIMENTS), key=NEED_A_SHORT_REPLY.__contains__):
        finding = conduct(name)
        assert finding.status == ("pass" if name in works else "skipped"), (name, finding)
        assert name in works or " has no " in finding.detail
    assert sum(event["call"] == "init" for event in simulator.events()) == len(works)


def test_a_large_model_gets_time_to_load(conduct, simulator):
    os.truncate(simulator.model, 4 << 30)
    assert conduct("load", timeout=0.1, init_ms=400).status == "pass"


def test_the_probe_loads_in_the_daemons_domain(doctor):
    doctor.simulator.configure(rknn_program=True)
    assert doctor.probe("load")["load"]["status"] == "pass"
    assert "--base-domain-id" in doctor.probe("load", "--base-domain-id=0")["load"]["detail"]


def test_rates_are_measured_by_the_clock(conduct):
    measured = conduct("speed", token_ms=5, prefill_ms=1).measured
    # A loaded machine can only be slower.
    assert 2 < measured["decode_tokens_per_second"] <= 200
    assert measured["first_token_seconds"] >= measured["prompt_tokens"] / 1000 > 0.1


def test_prices_say_which_pauses_pay(conduct):
    assert "saves 1 or more" in conduct("prices").detail
    dear = conduct("prices", run_ms=150, token_ms=2)
    assert dear.detail.startswith("No pause pays: a run ")
    assert dear.measured["run_seconds"] > 0.1 > dear.measured["decoded_token_seconds"] >= 0.002
    assert conduct("prices", run_ms=0, resume_broken="error").status == "skipped"


def test_logits_are_counted_and_weighed(conduct, simulator):
    measured = conduct("logits", prefill_ms=1).measured
    cold, warm = [run for run in simulator.runs() if run["ended"] == "logits"]
    assert (measured["rows"], measured["draft_rows"]) == (cold["prefilled"], warm["prefilled"])
    assert measured["seconds"] >= measured["rows"] / 1000
    assert measured["added_megabytes"] > 0.9 * measured["rows"] * measured["vocabulary"] * 4 / 1e6
    assert cold["freed_rows"]


def test_a_model_that_will_not_count_proves_nothing(conduct, simulator):
    simulator.says("No.")
    assert conduct("resume").status == "skipped"


def test_the_probe_ends_at_a_failed_load_and_quotes_the_runtime(doctor):
    doctor.simulator.configure(init_failure="no_memory", init_crash=True)
    done = doctor.run("--probe")
    assert done.returncode == 1
    assert "E RKNN: [09:40:45.140] failed to malloc npu memory" in done.stdout
    assert len(doctor.simulator.events()) == 1


def test_an_interrupt_keeps_the_report_and_leaves_no_child(doctor):
    doctor.simulator.configure(hang="forever")
    with doctor.start("--probe", "--json") as process:
        run = doctor.simulator.wait_for(lambda event: event["call"] == "run")
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate()
    assert process.returncode == 130
    assert '"name": "soc"' in output
    assert not Path("/proc", str(run["pid"])).exists()
    assert list(doctor.scratch.iterdir()) == []
