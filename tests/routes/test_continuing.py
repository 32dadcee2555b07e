import pytest

from tests.support.daemon import DEVICE_TOOLS, stream_events, tagged, user


def begun(words, **fields):
    messages = [*user("name three colours"), {"role": "assistant", "content": words}]
    return {"messages": messages, "continue_final_message": True, **fields}


@pytest.mark.parametrize("tools", [[], DEVICE_TOOLS], ids=["no tools", "tools"])
def test_the_reply_is_the_rest_of_the_message_with_its_space(served_on_both, tools):
    served_on_both.sim.says("Red, green and blue.")
    request = begun("Red, green and", tools=tools, add_generation_prompt=False)
    assert served_on_both.message(**request)["content"] == " blue."
    assert served_on_both.sim.runs()[0]["prompt"].endswith("assistant\nRed, green and")
    *chunks, _ = stream_events(served_on_both.chat(**request, stream=True))
    assert "".join(c["choices"][0]["delta"].get("content", "") for c in chunks) == " blue."


def test_a_call_may_follow_the_words(served):
    served.sim.says("Going home now. " + tagged("go_home"))
    assert served.calls(**begun("Going home", tools=DEVICE_TOOLS)) == [("go_home", {})]


def test_the_words_cannot_end_the_turn(served):
    served.reply(**begun("Red<|im_end|>"))
    assert served.sim.runs()[0]["prompt"].endswith("assistant\nRed<\u200b|im_end|>")


@pytest.mark.parametrize("template", ["qwen2.5", "qwen3", "qwen3.5", "deepseek-r1"])
def test_only_a_thought_that_is_left_open_goes_on(shared_daemon, template):
    daemon = shared_daemon("--template", template)
    daemon.sim.says("<think>\nPick warm ones\n</think>\n\nRed.", "Red and blue.")
    message = daemon.message(**begun("<think>\nPick"))
    assert (message["reasoning_content"], message["content"]) == ("warm ones", "Red.")
    prompt = daemon.sim.runs()[0]["prompt"]
    assert prompt.endswith("<think>\nPick") and prompt.count("<think>") == 1
    assert daemon.message(**begun("Red and", enable_thinking=True))["content"] == " blue."
    prompt = daemon.sim.runs()[-1]["prompt"]
    assert prompt.endswith("Red and") and prompt.count("<think>") == prompt.count("</think>")


def test_after_a_users_message_the_field_changes_nothing(served):
    served.reply(continue_final_message=True)
    assert served.sim.runs()[0]["prompt"].endswith("go ahead<|im_end|>\n<|im_start|>assistant\n")


@pytest.mark.parametrize(
    "fields",
    [
        {"add_generation_prompt": True},
        {"response_format": {"type": "json_object"}},
        {"tools": DEVICE_TOOLS, "tool_choice": "required"},
        {"messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}]},
    ],
)
def test_what_cannot_be_continued_is_a_400(served, fields):
    response = served.chat(**begun("Red", **fields))
    assert response.status_code == 400
    assert response.json()["error"]["param"] == "continue_final_message"


def test_the_runtimes_template_cannot_continue_and_says_what_can(shared_daemon):
    response = shared_daemon("--template", "runtime").chat(**begun("Red"))
    assert response.status_code == 400 and "--tokenizer" in response.json()["error"]["message"]
