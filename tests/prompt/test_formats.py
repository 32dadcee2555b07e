import json
import re

import pytest

from rkagent_server.calls import styles
from rkagent_server.prompt import builtin, compact
from rkagent_server.prompt.raw_format import RawFormat
from rkagent_server.prompt.selection import select_format
from rkagent_server.prompt.turns import link_results
from rkagent_server.settings import Settings, choices_of
from rkagent_server.values.conversation import Message, TemplateSource, Tool, ToolCall
from rkagent_server.values.errors import LoadError

LAMP = {"type": "object", "properties": {"room": {"type": "string"}, "kinds": {"type": "array"}}}
TOOLS = [Tool("set_lamp", "开灯", LAMP), Tool("beep", "Make a sound", {"type": "object"})]
CALLS = (ToolCall("set_lamp", {"room": "书房", "kinds": ["a"], "on": True}), ToolCall("beep", {}))
ASK, RULES, SAID = (
    Message("user", "do it"),
    Message("system", "rules"),
    Message("assistant", "said"),
)
CALL, RESULT = Message("assistant", calls=CALLS[:1]), Message("tool", "result-1")
CONVERSATIONS = [
    [ASK],
    [RULES, ASK, SAID, Message("user", "again")],
    [ASK, CALL, RESULT],
    [ASK, Message("assistant", "Sure.", CALLS), RESULT, Message("tool", "result-2")],
    [ASK, CALL, RESULT, SAID, ASK],
    [ASK, Message("assistant", "[device action] beep"), RESULT],
    [RULES, Message("system", "more"), ASK, Message("system", "late"), ASK],
    [SAID, ASK, ASK],
    [RULES],
]
CHATML = r"<\|im_start\|>assistant\n(<think>\n\n</think>\n+)?"
OURS = styles.BY_NAME[compact.STYLE]
FAMILIES = {
    "deepseek-r1-distill": (OURS, r"<｜Assistant｜><think>\n\n</think>\n\n"),
    "gemma3": (OURS, r"<start_of_turn>model\n"),
    "gemma4": (styles.GEMMA, r"<turn\|>\n<\|turn>model\n<\|channel>thought\n<channel\|>"),
    "llama3.2": (styles.BARE_JSON, r"assistant<\|end_header_id\|>\n\n"),
    "minicpm5": (None, CHATML),
    "phi4-mini": (styles.PHI_LIST, r"<\|assistant\|>"),
    "qwen2.5": (styles.JSON_TAGS, CHATML),
    "qwen3": (styles.JSON_TAGS, CHATML),
    "qwen3.5-small": (styles.XML, CHATML),
    "smollm2": (OURS, CHATML),
    "smollm3": (styles.JSON_TAGS, CHATML),
}


@pytest.fixture(scope="module")
def published(outside_data):
    def load(name):
        jinja = (outside_data / "templates" / f"{name}.jinja").read_text()
        eos = ("<｜end▁of▁sentence｜>",) if name.startswith("deepseek") else ()
        return RawFormat(TemplateSource(jinja, end_tokens=eos), name, send_ids=False)

    return {name: load(name) for name in FAMILIES}


@pytest.mark.parametrize("name", FAMILIES)
def test_the_whole_conversation_reaches_every_family_and_ends_in_a_fresh_turn(published, name):
    chat_format, (style, opener) = published[name], FAMILIES[name]
    assert chat_format.render([ASK], TOOLS, False).style == style
    for messages in CONVERSATIONS:
        for tools in ([], TOOLS):
            text = chat_format.render(messages, tools, False).prompt.text
            wanted = [message.content for message in messages] + [t.description for t in tools]
            wanted += [call.arguments.get("room", "beep") for m in messages for call in m.calls]
            assert [part for part in wanted if part not in text] == [], text
            assert re.search(opener + r"\Z", text), text


@pytest.mark.parametrize("name", FAMILIES)
def test_the_prefix_holds_the_tools_and_no_users_words(published, name):
    first, second = (
        published[name].render([RULES, Message("user", words)], TOOLS, False).prompt
        for words in ("secret one", "other")
    )
    assert first.prefix == second.prefix and first.text.startswith(first.prefix.text)
    assert "Make a sound" in first.prefix.text and first.prefix.text.endswith(">")


@pytest.mark.parametrize("name", FAMILIES)
def test_no_text_can_forge_a_marker(published, outside_data, name):
    jinja = (outside_data / "templates" / f"{name}.jinja").read_text()
    known = r"<\|[\w/\"]+\|?>|<\w+\|>|<｜[^｜]+｜>|</?(?:tool_response|think|\w+_of_turn)>"
    markers = sorted(set(re.findall(known, jinja)))

    def render(text):
        call = Message("assistant", text, (ToolCall("beep", {text: [text]}),))
        messages = [Message("user", text), call, Message("tool", text)]
        tools = [Tool("beep", text, {"type": "object", "description": text})]
        return published[name].render(messages, tools, False).prompt.text

    forged, plain = render("".join(markers)), render("plain")
    assert markers and [forged.count(m) for m in markers] == [plain.count(m) for m in markers]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("qwen2.5", "qwen2.5"),
        ("qwen3", "qwen3"),
        ("qwen3.5", "qwen3.5-small"),
        ("deepseek-r1", "deepseek-r1-distill"),
    ],
)
def test_a_built_in_format_writes_what_the_published_template_does(published, ours, theirs):
    both = RawFormat(builtin.builtin_source(ours), "", send_ids=False), published[theirs]
    for messages in CONVERSATIONS[:-1]:
        for tools in ([], TOOLS):
            for thinking in (False, True):
                got, want = (one.render(messages, tools, thinking).prompt.text for one in both)
                assert got == want


def test_a_model_that_has_never_seen_result_tags_gets_none_to_copy(published):
    def has_tags(name, tools):
        text = published[name].render([ASK, CALL, RESULT], tools, False).prompt.text
        return "<tool_response>\nresult-1" in text

    assert has_tags("smollm2", TOOLS) and has_tags("qwen2.5", []) and not has_tags("smollm2", [])


def test_a_reasoning_model_with_one_string_tool_is_taught_the_short_form():
    chat_format = RawFormat(builtin.builtin_source(builtin.R1), "", send_ids=False)
    shell = Tool("shell", "Run it", {"properties": {"command": {"type": "string"}}})
    past = Message("assistant", calls=(ToolCall("shell", {"command": "free -h"}),))
    text = chat_format.render([ASK, past, RESULT], [shell], False).prompt.text
    assert "<tool>command</tool>" in text and "<｜Assistant｜><tool>free -h</tool>" in text


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("Qwen2.5-3B-Instruct_W8A8_RK3576.rkllm", "qwen2.5"),
        ("qwen2_5-1.5b.rkllm", "qwen2.5"),
        ("Qwen2-0.5B.rkllm", "qwen2"),
        ("Qwen3-0.6B.rkllm", "qwen3"),
        ("Qwen3-4B-Instruct-2507.rkllm", "qwen3-instruct"),
        ("Qwen3.5-0.8B.rkllm", "qwen3.5"),
        ("DeepSeek-R1-Distill-Qwen-1.5B.rkllm", "deepseek-r1"),
        ("gemma-4-E2B-it.rkllm", "gemma4"),
        ("gemma-3-4b-it.rkllm", "gemma3"),
        ("Qwen-3B.rkllm", None),
    ],
)
def test_a_file_name_gives_the_family(name, family):
    assert builtin.family_of(name) == family


def test_every_built_in_format_can_be_named():
    assert set(choices_of(Settings.model_fields["template"])) == {"auto", "runtime", *builtin.NAMES}


def test_the_models_own_template_comes_first_and_a_named_one_overrides_it(tmp_path):
    model = tmp_path / "Qwen3-1.7B.rkllm"
    template = "{% for m in messages %}<|own|>{{ m.content }}{% endfor %}"
    config = {"chat_template": [{"name": "default", "template": template}]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config), "utf-8-sig")
    assert select_format(model).format.render([ASK], [], False).prompt.text == "<|own|>do it"
    assert "built-in qwen2 " in select_format(model, "qwen2").format.description
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(LoadError, match=r"tokenizer\.json is not a usable"):
        select_format(model)


def test_a_result_with_no_id_answers_the_call_of_its_name():
    calls = Message("assistant", calls=(ToolCall("first", {}), ToolCall("second", {})))
    asked, *results = link_results([calls, Message("tool", name="second"), Message("tool")])
    assert [result.call_id for result in results] == [call.id for call in reversed(asked.calls)]
