import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from rkagent_server.cpu.backend import read_template
from rkagent_server.cpu.sources import resolve
from rkagent_server.engine.backend import Flow, Splice
from rkagent_server.values.conversation import Prompt, Sampling
from rkagent_server.values.errors import ContextOverflow, LoadError, RunError

llama_cpp = pytest.importorskip("llama_cpp", reason="needs the cpu extra")

from tests.cpu import tiny  # noqa: E402

# After "A" the scripted model says this and ends. After "x" it says "yxyx..." for ever.
SCRIPT = [*"A亮".encode(), tiny.TOOL_CALL, tiny.IM_START, ord("z"), tiny.IM_END]
SUCCESSORS = dict(pairwise(SCRIPT)) | {ord("x"): ord("y"), ord("y"): ord("x")}


@pytest.fixture
def scripted(tmp_path, load):
    config = tiny.make_config()
    weights = tiny.scripted_weights(config, SUCCESSORS)
    return load(tiny.write_checkpoint(tmp_path / "scripted", config, weights), context=64)[0]


@pytest.fixture
def folder(tmp_path):
    """A model whose every token depends on all that came before."""
    return tiny.write_checkpoint(tmp_path / "tiny")


def run(backend, prompt, verdicts=(), **sampling):
    """Answer the first tokens with `verdicts`, and the rest with GO."""
    tokens, verdicts = [], iter(verdicts)

    def on_token(token):
        tokens.append(token)
        return next(verdicts, Flow.GO)

    prompt = Prompt(prompt) if isinstance(prompt, str) else prompt
    return tokens, backend.generate(prompt, Sampling(**{"max_tokens": 8, **sampling}), on_token)


def text(tokens):
    return "".join(token.text for token in tokens)


def test_load_describes_the_model_and_caps_the_context(folder, load):
    _, info = load(folder, context=100_000)
    template = read_template(str(folder))
    assert (info.name, info.context) == ("tiny", 2048)
    assert llama_cpp.__version__ in info.runtime
    assert template.jinja == tiny.TEMPLATE
    assert template.end_tokens == ("<|im_end|>", "<|endoftext|>")
    assert not template.adds_bos
    assert template.tokenizer.control_tokens == set(tiny.ADDED)
    assert info.fingerprint == load(folder, context=2048)[1].fingerprint
    assert info.fingerprint != load(folder, context=128)[1].fingerprint


def test_the_tokenizer_takes_any_text_from_any_thread_even_after_close(folder, load):
    backend, _ = load(folder)
    tokenizer = read_template(str(folder)).tokenizer
    backend.close()
    cases = {
        "": [],
        "qq<|im_end|><tool_call>": [256, tiny.IM_END, tiny.TOOL_CALL],
        "a\0b亮": list("a\0b亮".encode()),
        "\ud800": [ord("?")],
    }
    with ThreadPoolExecutor(4) as pool:
        encoded = list(pool.map(tokenizer.encode, [*cases] * 20))
    assert encoded == [*cases.values()] * 20


def test_llama_cpp_logs_only_to_our_logger_at_debug(folder, load, capfd, caplog):
    path = resolve(str(folder)).path
    capfd.readouterr()
    caplog.clear()  # the conversion logs paths, and this test's own has "llama_" in it
    with caplog.at_level(logging.DEBUG, "rkagent_server.cpu.model"):
        run(load(path)[0], "hello")
    assert capfd.readouterr() == ("", "")
    assert {r.levelname for r in caplog.records if "llama_" in r.message} == {"DEBUG"}


def test_a_cut_gguf_file_is_a_load_error_with_the_logged_cause(folder, load):
    path = resolve(str(folder)).path
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(LoadError, match="not within the file bounds"):
        load(path)


def test_characters_come_whole_and_special_tokens_with_their_text(scripted):
    tokens, stats = run(scripted, "A")
    texts = ["", "", "亮", "<tool_call>", "<|im_start|>", "z", "<|im_end|>"]
    assert [token.text for token in tokens] == texts
    assert [token.id for token in tokens] == SCRIPT[1:]
    assert [token.is_end for token in tokens] == [False] * 6 + [True]
    assert (stats.decoded_tokens, stats.truncated) == (7, False)


def test_max_tokens_truncates_unless_the_reply_ends_there(scripted):
    tokens, stats = run(scripted, "x", max_tokens=3)
    assert (text(tokens), stats.truncated) == ("yxy", True)
    assert not run(scripted, "A", max_tokens=7)[1].truncated


def test_the_context_never_fills(scripted):
    tokens, stats = run(scripted, "x" * 60, max_tokens=100)
    assert (len(tokens), stats.truncated) == (4, True)
    _, stats = run(scripted, "x" * 60, [Splice("x" * 10)])
    assert (stats.splices, stats.truncated) == (0, True)
    with pytest.raises(ContextOverflow, match=r"64 tokens.*70 tokens"):
        run(scripted, "x" * 70)


@pytest.mark.parametrize("prompt", [Prompt(""), Prompt("", (1, 9999)), Prompt("", (-1,))])
def test_a_prompt_that_llama_cpp_cannot_take_is_a_run_error(scripted, prompt):
    with pytest.raises(RunError, match=r"empty|vocabulary"):
        run(scripted, prompt)


def test_only_the_previous_prompt_is_reused_never_the_reply(scripted):
    assert run(scripted, "abcx")[1].cached_tokens == 0
    assert run(scripted, "abcxyxyx")[1].cached_tokens == 4
    assert run(scripted, "abcxyxyx")[1].cached_tokens == 7
    assert run(scripted, "ab-x")[1].cached_tokens == 2


def test_reuse_does_not_change_the_reply(folder, load):
    backend, _ = load(folder)
    run(backend, "The quick brown dog")
    assert run(backend, "The quick red fox")[0] == run(load(folder)[0], "The quick red fox")[0]


def test_a_splice_stands_in_place_of_the_token(folder, load):
    backend, _ = load(folder)
    spliced, stats = run(backend, "Once", [Splice(" upon a time")], max_tokens=6)
    assert (stats.splices, stats.supplied_tokens, stats.decoded_tokens) == (1, 12, 6)
    whole, stats = run(backend, "Once upon a time", max_tokens=5)
    assert [token.id for token in spliced[1:]] == [token.id for token in whole]
    assert stats.cached_tokens == 4


def test_a_splice_drops_the_replaced_part_of_a_character(scripted):
    tokens, _ = run(scripted, "A", [Splice("ignored", ids=(ord("x"),))], max_tokens=3)
    assert text(tokens) == "yx"


def test_a_splice_on_the_end_token_is_ignored(scripted):
    tokens, stats = run(scripted, "z", [Splice("x")])
    assert (text(tokens), stats.splices) == ("<|im_end|>", 0)


def test_text_gains_a_bos_where_the_model_asks_and_ids_never_do(tmp_path, load):
    folder = tiny.write_checkpoint(tmp_path / "bos", add_bos_token=True, bos_token="<|im_start|>")
    backend, _ = load(folder)
    template = read_template(str(folder))
    assert (template.adds_bos, template.bos_token) == (True, "<|im_start|>")
    assert template.tokenizer.encode("ab") == [97, 98]
    _, stats = run(backend, "ab", [Splice("c")])
    assert (stats.prompt_tokens, stats.supplied_tokens) == (3, 2)
    _, stats = run(backend, Prompt("", (tiny.IM_START, 97, 98)), [Splice("", (99,))])
    assert (stats.prompt_tokens, stats.cached_tokens, stats.supplied_tokens) == (3, 2, 1)


@pytest.mark.parametrize("ending", ["stop", "abort", "exception"])
def test_a_run_that_is_ended_early_keeps_its_prompt(scripted, ending):
    seen = []

    def on_token(token):
        seen.append(token)
        if ending == "exception":
            raise KeyError
        if ending == "abort":
            scripted.abort()
        return Flow.STOP if ending == "stop" else Flow.GO

    if ending == "exception":
        with pytest.raises(KeyError):
            scripted.generate(Prompt("abcx"), Sampling(), on_token)
    else:
        stats = scripted.generate(Prompt("abcx"), Sampling(), on_token)
        assert stats.prompt_kept
        assert not stats.truncated
    tokens, stats = run(scripted, "abcx-x", max_tokens=2)
    assert (len(seen), text(tokens), stats.cached_tokens) == (1, "yx", 4)


def test_abort_cuts_a_prefill_short_inside_llama_cpp(folder, load, monkeypatch):
    backend, _ = load(folder, context=2048)
    decode, statuses = llama_cpp.llama_decode, []

    def abort_the_second_batch(*arguments):
        if len(statuses) == 1:
            aborter = threading.Thread(target=backend.abort)
            aborter.start()
            aborter.join()
        statuses.append(decode(*arguments))
        return statuses[-1]

    prompt = "many words " * 150
    with monkeypatch.context() as patch:
        patch.setattr(llama_cpp, "llama_decode", abort_the_second_batch)
        assert run(backend, prompt)[0] == []
    assert statuses == [0, 2]
    tokens, stats = run(backend, prompt)
    assert stats.cached_tokens == 512
    assert tokens == run(load(folder, context=2048)[0], prompt)[0]


def test_abort_with_no_run_does_nothing(scripted):
    scripted.abort()
    assert text(run(scripted, "x", max_tokens=2)[0]) == "yx"
    scripted.close()
    scripted.abort()
    with pytest.raises(RunError, match="not loaded"):
        run(scripted, "x")


def test_sampled_replies_differ_and_greedy_ones_do_not(folder, load):
    backend, _ = load(folder)

    def replies(**sampling):
        return {tuple(run(backend, "Hello", **sampling)[0]) for _ in range(5)}

    assert len(replies(top_k=40, temperature=1.5)) > 1
    assert replies(top_k=40, temperature=0) == replies(top_k=40, top_p=0.001) == replies()


def test_a_penalty_applies_to_a_greedy_reply(scripted):
    tokens, _ = run(scripted, "x", max_tokens=3, presence_penalty=500)
    assert text(tokens[:2]) == "yx"
    assert tokens[2].text != "y"


def test_a_restored_state_is_the_previous_prompt(folder, load, tmp_path):
    saver, _ = load(folder)
    run(saver, "You are terse. A secret")
    assert saver.save(Prompt("You are terse."), tmp_path / "state") == 14
    expected, _ = run(saver, "You are terse. Hello")

    backend, _ = load(folder)
    run(backend, "Something else")
    backend.restore(tmp_path / "state")
    tokens, stats = run(backend, "You are terse. Hello")
    assert (tokens, stats.cached_tokens) == (expected, 14)
    backend.restore(tmp_path / "state")
    assert run(backend, "You are terse. A secret")[1].cached_tokens == 14


def test_a_damaged_or_foreign_state_is_refused(folder, load, tmp_path):
    backend, _ = load(folder)
    path = tmp_path / "state"
    backend.save(Prompt("You are terse."), path)
    with pytest.raises(RunError, match="another model"):
        load(folder, context=128)[0].restore(path)

    whole = path.read_bytes()
    for at in [*range(160), len(whole) // 2, len(whole) - 1]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(RunError, match=r"damaged|not a saved state"):
                backend.restore(path)
    with pytest.raises(FileNotFoundError):
        backend.restore(tmp_path / "missing")
    assert run(backend, "You are terse. Hello")[1].cached_tokens == 14
