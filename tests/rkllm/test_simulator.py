"""Other tests are only as honest as the simulated runtime is."""

import shutil
import signal
import subprocess
import sys

import pytest

from rkagent_server.rkllm.library import inspect
from tests.support.simulator import build

EOS = "<|im_end|>"
OPEN = "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
CALL = '<tool_call>\n{"name": "set_brightness", "arguments": {"value": 150}}\n</tool_call>'

one_abi = pytest.mark.parametrize("simulator", ["1.3"], indirect=True)


def tokens(handle, data=OPEN, pause_at=None):
    texts = []
    handle.run(data, lambda _token, text, _waiting: texts.append(text) or len(texts) == pause_at)
    return texts


def text(handle, data=OPEN):
    return "".join(tokens(handle, data)).removesuffix(EOS)


@one_abi
@pytest.mark.parametrize(
    "pieces",
    [
        '<tool_call>·\n·{"·name·":· "·set·_brightness·",· "·arguments·":· {"·value·":· ·1·5·0·}}\n',
        "It·'s· · café·.\n\n·月·亮···🌙",
        '<|tool_call>·call·:x·{·<|"|>·<tool_call|>·<｜User｜>·<end_of_turn>·<b·>',
    ],
)
def test_text_is_cut_as_qwen_cuts_it(simulator, load, pieces):
    simulator.says(pieces.replace("·", ""))
    assert tokens(load()) == [*pieces.split("·"), EOS]


@one_abi
def test_modelled_time_follows_the_cost_formula(simulator, load, tmp_path):
    handle = load()
    handle.run("one two", lambda *_: False, save_to=tmp_path / "saved")
    simulator.says(CALL)
    simulator.forget()
    handle.load_cache(tmp_path / "saved")
    tokens(handle, "one two three four five")
    assert simulator.modelled_seconds() == pytest.approx(22 * 0.195 + 3 * 0.0065 + 0.1)


@one_abi
def test_each_fresh_run_takes_the_next_reply(simulator, load, tmp_path):
    handle = load()
    simulator.says("one", "two")
    handle.run("prefix", lambda *_: False, save_to=tmp_path / "saved")
    assert [text(handle) for _ in range(3)] == ["one", "two", "two"]


@one_abi
def test_generated_tokens_are_never_reused(simulator, load):
    handle = load()
    simulator.says(" three")
    for prompt in ("one two", "one two three four", "one five"):
        tokens(handle, prompt)
    assert [(run["cached"], run["prefilled"]) for run in simulator.runs()] == [
        (0, 2),
        (2, 2),
        (1, 1),
    ]


@one_abi
@pytest.mark.parametrize(
    ("script", "supplied", "rest", "fit"),
    [
        ("one two three", "", " two three", "exact"),
        ("one two three", " two th", "ree", "exact"),
        ('a{"x":"y"}', '{ "x": "', 'y"}', "whitespace"),
        ('a oops "x": 1', ' {"x":', " 1", "suffix"),
        ("<think>long thought</think>\n\nYes.", "\n</think>\n\n", "Yes.", "think"),
        ("one two three", "###", "", "none"),
    ],
)
def test_a_reply_goes_on_from_supplied_text(simulator, load, script, supplied, rest, fit):
    handle = load()
    simulator.says(script, "never")
    tokens(handle, pause_at=2)
    assert text(handle, supplied) == rest
    assert [(run["ended"], run["resumed"]) for run in simulator.runs()] == [
        ("paused", False),
        ("eos", True),
    ]
    assert simulator.runs()[1]["aligned"] == fit


@one_abi
@pytest.mark.parametrize(
    ("script", "begun", "rest"),
    [
        ("one two", "one", " two"),
        ("Yes.", "<think>\n\n</think>\n\n", "Yes."),
        ("<think>hm</think>Yes.", "<think>\n", "hm</think>Yes."),
        ("<think>hm</think>Yes.", "<think>\n\n</think>\n\n", "Yes."),
        ("hm</think>Yes.", "<think>\n", "hm</think>Yes."),
        ("Yes.", f"earlier{EOS}\n", "Yes."),
    ],
)
def test_a_reply_goes_on_from_what_the_prompt_began(simulator, load, script, begun, rest):
    simulator.says(script)
    assert text(load(), OPEN + begun) == rest


@one_abi
def test_a_missed_eos_fills_and_shifts_the_context(simulator, load):
    assert len(tokens(load(missed_eos=True, context=32))) == 32
    assert simulator.runs()[0]["shifted"]


@one_abi
def test_special_tokens_can_be_blanked(simulator, load):
    simulator.says("<think><|tool_call>")
    assert tokens(load(skip_special=True)) == ["<think>", "", ""]


@one_abi
def test_echo_needs_no_script_and_counters_no_events(simulator, load):
    handle = load(echo=True, record=False)
    assert text(handle, "[[old]] [[new]]") == "new"
    assert handle.run("[[!fail]]", lambda *_: False).failed
    assert (simulator.runs(), simulator.counters()["runs"]) == ([], 2)


@one_abi
def test_a_call_during_a_run_is_marked(simulator, load):
    handle = load()
    handle.run(OPEN, lambda *_: handle.clear())
    assert simulator.events()[-1]["overlapped"]


@one_abi
def test_the_written_tokenizer_agrees_with_the_runtime(simulator, load):
    from tokenizers import Tokenizer

    simulator.write_tokenizer("{{ messages }}")
    prompt = OPEN + "月 é\t🌙<think>"
    ids = Tokenizer.from_file(str(simulator.folder / "tokenizer.json")).compile().encode(prompt).ids
    handle = load()
    tokens(handle, ids)
    tokens(handle, prompt)
    assert simulator.runs()[0]["prompt"] == prompt
    assert simulator.runs()[1]["cached"] == len(ids) - 1


# The binding never makes these mistakes, so they are made through the bare declarations.
BARE = """
import sys
from pathlib import Path
from rkagent_server.rkllm.declarations import packaged, parse

ffi = parse(packaged("1.2"))
lib = ffi.dlopen(sys.argv[1])
callback = ffi.callback("LLMResultCallback", lambda *_: 0)
model, cache = (ffi.new("char[]", path.encode()) for path in (sys.argv[2], sys.argv[2] + ".cache"))
cpus = {"n_batch": 1, "enabled_cpus_num": 4, "enabled_cpus_mask": 15}
param = ffi.new("RKLLMParam *", {"model_path": model, "max_context_len": 99, "extend_param": cpus})
handle = ffi.new("void **")
assert lib.rkllm_init(handle, param, callback) == 0

def run(**infer):
    prompt = ffi.new("char[]", b"hi")
    request = ffi.new("RKLLMInput *", {"prompt_input": prompt})
    lib.rkllm_run(handle[0], request, ffi.new("RKLLMInferParam *", infer), ffi.NULL)
"""


def bare(simulator, steps):
    command = [sys.executable, "-c", BARE + steps, simulator.library, simulator.model]
    return subprocess.run(command, capture_output=True, check=False).returncode


@one_abi
def test_the_wrong_layout_loads_and_then_crashes(simulator):
    assert bare(simulator, "") == 0
    assert bare(simulator, "run()") == -signal.SIGSEGV


@pytest.mark.parametrize("simulator", ["1.2"], indirect=True)
def test_null_cache_params_crash_1_2_after_a_save(simulator):
    save = "run(prompt_cache_params=(kept := ffi.new('RKLLMPromptCacheParam *', [1, cache])))"
    assert bare(simulator, f"run(); {save}; run()") == -signal.SIGSEGV
    assert [run["ended"] for run in simulator.runs()] == ["eos", "eos"]


@pytest.mark.parametrize("simulator", ["1.2"], indirect=True)
def test_switching_keep_history_leaks_the_earlier_conversation(simulator):
    simulator.says("secret", "fresh")
    assert bare(simulator, "run(keep_history=1); run()") == 0
    assert (simulator.runs()[1]["leaked"], simulator.runs()[1]["reply"]) == (True, f"secret{EOS}")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs aarch64-linux-gnu-gcc")
@pytest.mark.parametrize("abi", ["1.2", "1.3"])
def test_it_builds_for_the_board(abi):
    elf, version = inspect(build(abi, "aarch64-linux-gnu-gcc"))
    assert elf.machine == "aarch64"
    assert version.startswith(abi)
