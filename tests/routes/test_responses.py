import json

import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.daemon import stream_events, tagged

WEATHER = {
    "type": "function",
    "name": "weather",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}


def post(daemon, **fields):
    return daemon.http.post("/v1/responses", json=fields, headers={"Cache-Control": "no-cache"})


def test_streamed_events_are_valid_and_add_up_to_the_whole_response(served):
    served.sim.says("<think>\nhm so\n</think>\n\nOne moment. " + tagged("weather", city="福州"))
    request = {"input": "x", "tools": [WEATHER], "reasoning": {"effort": "low"}}
    events = stream_events(post(served, **request, stream=True))
    adapter = TypeAdapter(ResponseStreamEvent)
    assert [adapter.validate_python(e).sequence_number for e in events] == list(range(len(events)))
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.completed")
    for response in (events[-1]["response"], post(served, **request).json()):
        thought, message, call = response["output"]
        assert thought["content"][0]["text"] == "hm so"
        assert message["content"][0]["text"].strip() == "One moment."
        assert json.loads(call["arguments"]) == {"city": "福州"}
    deltas = [e["delta"] for e in events if e["type"] == "response.output_text.delta"]
    assert "".join(deltas).strip() == "One moment."


def test_items_and_instructions_reach_the_model(served):
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "is it warm"}]},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "1", "name": "weather", "arguments": '{"city": "A"}'},
        {"type": "function_call_output", "call_id": "1", "output": "21 degrees"},
    ]
    assert post(served, input=items, instructions="be terse").status_code == 200
    prompt = served.sim.runs()[0]["prompt"]
    for part in ("system\nbe terse", "is it warm", '{"city": "A"}', "<tool_response>\n21 degrees"):
        assert part in prompt


def test_a_cut_reply_is_incomplete_and_a_failed_one_raises(served):
    served.sim.says("one two three")
    response = post(served, input="x", max_output_tokens=2).json()
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    served.sim.configure(run_error=True)
    with pytest.raises(openai.APIError, match="The run failed"):
        list(served.openai().responses.create(model="m", input="x", stream=True))


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"conversation": "conv_1"}, "use previous_response_id"),
        ({"input": [{"type": "compaction", "encrypted_content": "x"}]}, "it is compaction"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "no data URL"),
        ({"input": []}, "at least one message"),
    ],
)
def test_what_needs_a_hosted_service_says_what_to_do_instead(served, fields, advice):
    response = post(served, **{"input": "x", **fields})
    assert response.status_code == 400 and advice in response.json()["error"]["message"]
