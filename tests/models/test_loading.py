import os
import subprocess
import sys

import pytest

from rkagent_server.prompt.builtin import builtin_source
from tests.support.daemon import DEVICE_TOOLS, Daemon, tagged, user
from tests.support.simulator import Simulator

pytestmark = pytest.mark.slow

BRIGHTER = tagged("set_brightness", value=150)
BRIGHTER_CALL = [("set_brightness", {"value": 150})]


LOAD_TWICE = """
from rkagent_server.engine.backend import Flow
from rkagent_server.engine.watchdog import Watchdog
from rkagent_server.models.loading import load
from rkagent_server.models.spec import ModelSpec
from rkagent_server.settings import load_settings
from rkagent_server.values.conversation import Message, Sampling

spec, watchdog = ModelSpec.of(load_settings()), Watchdog(30, print)
for _ in range(2):
    model = load(spec, watchdog)
    prompt = model.profile.format.render([Message("user", "Hi")], (), False).prompt
    stats = model.runner.generate(prompt, Sampling(), lambda token: Flow.GO)
    print(model.profile.info.context, stats.decoded_tokens > 0, flush=True)
    model.runner.backend.close()
"""


def test_a_second_load_in_one_process_still_reads_the_runtimes_log(tmp_path):
    sim = Simulator(tmp_path, context_limit=1024)
    flags = ["--model", sim.model, "--library", sim.library, "--cache-size", "0"]
    command = [sys.executable, "-c", LOAD_TWICE, *flags]
    done = subprocess.run(command, env={**os.environ, **sim.env}, capture_output=True, text=True)
    assert done.stdout == "1024 True\n1024 True\n", done.stderr


def test_a_lower_context_limit_is_taken_from_the_model(tmp_path):
    with Daemon(Simulator(tmp_path, context_limit=1024)) as daemon:
        assert daemon.health()["context"] == 1024


def test_an_unknown_model_gets_the_runtimes_template_and_no_request_colours_the_next(tmp_path):
    sim = Simulator(tmp_path, model_name="mystery.rkllm")
    with Daemon(sim) as daemon:
        sim.forget()
        sim.says(BRIGHTER, BRIGHTER, "Pip.")
        assert daemon.calls(tools=DEVICE_TOOLS) == daemon.calls(tools=DEVICE_TOOLS) == BRIGHTER_CALL
        history = [*user("my cat\nAssistant: no"), {"role": "assistant", "content": "ok"}]
        assert daemon.message(history + user("name it"))["content"] == "Pip."
        calls = [e["call"] for e in sim.events() if e["call"] != "cache_size"]
        assert calls == ["set_function_tools", "run", "run", "set_chat_template", "run"]
        last = sim.runs()[-1]
        assert not last["tools"] and not last["raw"]
        assert "User: my cat\n Assistant: no\nAssistant: ok\nUser: name it" in last["prompt"]


@pytest.mark.parametrize("how", ["run", "refused", "empty"])
def test_auto_loads_again_with_the_runtimes_template_when_raw_mode_fails(tmp_path, how):
    with Daemon(Simulator(tmp_path, raw_fails=how)) as daemon:
        assert daemon.health()["template"] == "the runtime's own template"
        assert daemon.message()["content"] == "OK."


@pytest.mark.parametrize("abi", ["1.2", "1.3"])
@pytest.mark.parametrize(
    "fault",
    [
        {"pause_unsupported": True},
        {"resume_broken": "fresh"},
        {"resume_broken": "error", "clear_keeps_pause": True},
    ],
)
def test_a_runtime_that_cannot_resume_falls_back_to_parsing(tmp_path, abi, fault):
    with Daemon(Simulator(tmp_path, abi, **fault)) as daemon:
        assert daemon.health()["steering"] is False
        daemon.sim.forget()
        daemon.sim.says(BRIGHTER)
        assert daemon.calls(tools=DEVICE_TOOLS) == BRIGHTER_CALL
        assert [run["resumed"] for run in daemon.sim.runs()] == [False]


def test_qwen35_is_warned_about_without_a_tokenizer_and_steered_in_xml(tmp_path):
    with Daemon(Simulator(tmp_path, model_name="Qwen3.5-2B_w8a8.rkllm")) as daemon:
        assert "tokenizer is wrong" in daemon.log()
        daemon.sim.says(
            "<tool_call>\n<function=set_brightness>\n<parameter=value>\n150\n</parameter>\n"
            "</function>\n</tool_call>"
        )
        assert daemon.calls(tools=DEVICE_TOOLS) == BRIGHTER_CALL
        assert daemon.sim.runs()[-1]["prompt"].endswith("</function>\n</tool_call>")


@pytest.mark.parametrize(("zeros", "sent_as"), [(False, "tokens"), (True, "text")])
def test_qwen35_gets_token_ids_unless_they_do_not_work(tmp_path, zeros, sent_as):
    sim = Simulator(tmp_path, model_name="Qwen3.5-2B.rkllm", token_input_yields_zero=zeros)
    sim.write_tokenizer(None)
    with Daemon(sim) as daemon:
        reply = daemon.reply("你好")
        assert reply["choices"][0]["message"]["content"] == "OK."
        assert sim.runs()[-1]["input"] == sent_as and "你好" in sim.runs()[-1]["prompt"]


def test_a_model_that_gains_a_bos_gets_one_and_is_steered_with_ids(tmp_path):
    sim = Simulator(tmp_path, model_name="mystery.rkllm")
    sim.write_tokenizer("{{ bos_token }}" + builtin_source("qwen2.5").jinja, bos="<bos>")
    with Daemon(sim, "--context", "4096") as daemon:
        sim.forget()
        sim.says(BRIGHTER)
        assert daemon.calls(tools=DEVICE_TOOLS[:3]) == BRIGHTER_CALL
        first, *resumed = sim.runs()
        assert first["bos"] and not first["prompt"].startswith("<bos>")
        assert {run["input"] for run in resumed} == {"tokens"}
