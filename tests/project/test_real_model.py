"""SmolLM2-135M behind the daemon. It is too small to be right, so these test the plumbing."""

import json

import pytest

from tests.support.daemon import DEVICE_TOOLS, Daemon, user, wait_until

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module")
def daemon():
    pytest.importorskip("llama_cpp")
    with Daemon(None, "--model", "hf:HuggingFaceTB/SmolLM2-135M-Instruct") as running:
        assert running.health()["ready"], running.health()
        yield running


def test_it_answers_the_sdk_streamed_and_not(daemon):
    request = {"model": "any", "messages": user("What is the capital of France?"), "max_tokens": 30}
    create = daemon.openai().chat.completions.create
    assert "Paris" in create(**request).choices[0].message.content
    assert "Paris" in "".join(
        c.choices[0].delta.content or "" for c in create(**request, stream=True)
    )


def test_a_named_call_is_steered_and_its_prefix_survives_an_eviction(daemon):
    choice = {"type": "function", "function": {"name": "set_brightness"}}
    for value in (150, 90):
        calls = daemon.calls(
            f"Set the brightness to {value}", tools=DEVICE_TOOLS, tool_choice=choice
        )
        assert calls == [("set_brightness", {"value": value})]
    wait_until(lambda: "Saved a prefix" in daemon.log())
    daemon.reply("Hello", max_tokens=2)
    usage = daemon.reply("Hello", tools=DEVICE_TOOLS, max_tokens=2)["usage"]
    assert usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"] < 20


def test_a_json_reply_is_valid(daemon):
    schema = {"properties": {"city": {"type": "string"}}, "required": ["city"]}
    form = {"type": "json_schema", "json_schema": {"name": "place", "schema": schema}}
    content = daemon.message("Name the capital of France.", response_format=form)["content"]
    assert isinstance(json.loads(content)["city"], str)
