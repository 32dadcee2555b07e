import json

import pytest

from tests.support.daemon import DATA, DEVICE_TOOLS, stream_events, tagged


def read_cases(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


CASES = read_cases(DATA / "wire_cases.jsonl")
FAULTS = read_cases(DATA / "fault_cases.jsonl")
UNSTEERED = ("--steering", "off")


def expand(value):
    if isinstance(value, dict) and set(value) == {"repeat"}:
        return value["repeat"][0] * value["repeat"][1]
    if isinstance(value, dict):
        return {key: expand(member) for key, member in value.items()}
    return [expand(item) for item in value] if isinstance(value, list) else value


def fold(response, stream):
    if response.status_code != 200:
        return {"status": response.status_code, "code": response.json()["error"]["code"]}
    if stream:
        *chunks, done = stream_events(response)
        assert done == "[DONE]"
        if "error" in chunks[-1]:
            return {"status": "event", "code": chunks[-1]["error"]["code"]}
        choices = [chunk["choices"][0] for chunk in chunks if chunk["choices"]]
        parts, usage = [choice["delta"] for choice in choices], chunks[-1]["usage"]
        assert parts[0] == {"role": "assistant"}
        assert all(None not in part.values() for part in parts)
    else:
        choices, usage = response.json()["choices"], response.json()["usage"]
        parts = [choices[0]["message"]]
    calls = [call["function"] for part in parts for call in part.get("tool_calls", [])]
    return {
        "status": 200,
        "content": "".join(part.get("content") or "" for part in parts).strip(),
        "reasoning": "".join(part.get("reasoning_content", "") for part in parts).strip(),
        "calls": [{"name": c["name"], "arguments": json.loads(c["arguments"])} for c in calls],
        "finish": choices[-1]["finish_reason"],
        "completion_tokens": usage["completion_tokens"],
    }


def check(daemon, case):
    for stream in (False, True):
        daemon.sim.says(case["model_says"])
        daemon.sim.forget()
        options = {"stream": stream, "stream_options": {"include_usage": True}}
        got = fold(daemon.chat(**expand(case["request"]), **options), stream)
        prompt = "".join(run["prompt"] for run in daemon.sim.runs()[:1])
        for key, want in case["expect"].items():
            if key == "prompt_has":
                assert all(text in prompt for text in want)
            elif key == "prompt_lacks":
                assert prompt and not any(text in prompt for text in want)
            elif key == "these_calls_or_none":
                assert got["status"] in (200, 422, "event") and got.get("calls", []) in ([], want)
            elif key == "no_call":
                assert got.get("code") == "invalid_model_output"
            else:
                assert got.get(key) == (want.strip() if isinstance(want, str) else want), got


@pytest.mark.parametrize("abi", ["1.2", "1.3"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_wire_case(shared_daemon, abi, case):
    flags = UNSTEERED if case["group"] == "calls" else ()
    check(shared_daemon(*flags, abi=abi), case)


@pytest.mark.parametrize("case", FAULTS, ids=lambda case: case["name"])
def test_fault_case(shared_daemon, case):
    check(shared_daemon(*UNSTEERED), case)
    if case["group"] != "calls":
        check(shared_daemon(), case)


def test_what_real_models_wrote_is_read_as_they_meant_it(shared_daemon, outside_data):
    cases = read_cases(outside_data / "recorded_outputs.jsonl")
    assert cases
    for case in cases:
        check(shared_daemon(*UNSTEERED), case)


def test_replies_are_valid_against_openais_schemas(served, openai_schema):
    served.sim.says(
        "<think>\nhm\n</think>\n\nSure. " + tagged("go_home") + "\n" + tagged("go_back")
    )
    request = {"tools": DEVICE_TOOLS, "enable_thinking": True}
    openai_schema("CreateChatCompletionResponse").validate(served.reply(**request))
    response = served.chat(**request, stream=True, stream_options={"include_usage": True})
    *chunks, _ = stream_events(response)
    for chunk in chunks:
        openai_schema("CreateChatCompletionStreamResponse").validate(chunk)
    calls = [c["choices"][0]["delta"].get("tool_calls") for c in chunks if c["choices"]]
    assert [[call["index"] for call in batch] for batch in calls if batch] == [[0], [1]]
    openai_schema("ListModelsResponse").validate(served.http.get("/v1/models").json())
    openai_schema("Model").validate(served.http.get("/v1/models/any/name").json())
    for failure in (served.chat([]), served.http.get("/nope"), served.http.put("/v1/models")):
        openai_schema("ErrorResponse").validate(failure.json())
