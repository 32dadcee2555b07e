"""The tools and items that Codex sends."""

import pytest
from openai.types.responses import Response

from tests.support.daemon import stream_events, tagged, user


def function(name):
    return {"type": "function", "name": name, "parameters": {"type": "object", "properties": {}}}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "Some tools.", "tools": list(tools)}


PATCH = {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "syntax": "lark"}}
TOOLS = [
    function("read"),
    {"type": "web_search", "external_web_access": False},
    PATCH,
    namespace("mcp__notes", function("read"), function("erase"), PATCH),
    namespace("functions", function("plan")),
]


def post(daemon, **fields):
    body = {"input": "x", "tools": TOOLS, **fields}
    return daemon.http.post("/v1/responses", json=body, headers={"Cache-Control": "no-cache"})


def address(item):
    return item.get("namespace"), item["name"]


def test_only_functions_are_shown_and_the_response_lists_them(served):
    response = Response.model_validate(post(served).json())
    assert [tool.name for tool in response.tools] == ["read", "mcp__notes", "functions"]
    assert [tool.name for tool in response.tools[1].tools] == ["read", "erase"]
    prompt = served.sim.runs()[0]["prompt"]
    assert all(f'"{name}"' in prompt for name in ("read", "mcp__notes__read", "plan"))
    assert "apply_patch" not in prompt and "web_search" not in prompt


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("read", (None, "read")),
        ("mcp__notes__read", ("mcp__notes", "read")),
        ("plan", ("functions", "plan")),
    ],
)
def test_a_call_comes_back_with_its_namespace_apart_and_is_replayed_as_written(
    served, written, expected
):
    served.sim.says(tagged(written))
    events = stream_events(post(served, stream=True))
    assert [address(event["item"]) for event in events if "item" in event] == [expected] * 2
    [call] = post(served).json()["output"]
    assert address(call) == expected
    served.sim.forget()
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "done"}
    post(served, input=[*user("x"), call, result])
    assert tagged(written) in served.sim.runs()[0]["prompt"]


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "erase"},
        {"type": "function", "name": "erase", "namespace": "mcp__notes"},
        {"type": "allowed_tools", "mode": "required", "tools": [PATCH, namespace("mcp__notes")]},
    ],
)
def test_a_function_in_a_namespace_can_be_required(served, choice):
    served.sim.says(tagged("mcp__notes__erase"))
    [call] = post(served, tool_choice=choice).json()["output"]
    assert address(call) == ("mcp__notes", "erase")


def test_items_bring_tools_and_each_is_shown_once(served):
    added = {
        "type": "additional_tools",
        "role": "developer",
        "tools": [function("read"), function("wake")],
    }
    found = {"type": "tool_search_output", "tools": [namespace("clock", function("now"))]}
    response = post(served, input=[added, *user("x"), found, found], tools=[function("read")])
    assert [tool["name"] for tool in response.json()["tools"]] == ["read", "wake", "clock"]


def test_the_calls_of_other_tools_are_replayed(served):
    picture = [{"type": "input_text", "text": "a plot"}, {"type": "input_image", "image_url": "x"}]
    items = [
        *user("fix it"),
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "abc"},
        {"type": "web_search_call", "action": {"type": "search", "query": "how"}},
        {"type": "custom_tool_call", "call_id": "1", "name": "apply_patch", "input": "+line"},
        {"type": "custom_tool_call_output", "call_id": "1", "output": "patched"},
        {"type": "local_shell_call", "call_id": "2", "action": {"command": ["ls"]}},
        {"type": "function_call_output", "call_id": "2", "output": picture},
        {
            "type": "agent_message",
            "author": "a",
            "content": [{"type": "input_text", "text": "go on"}],
        },
    ]
    assert post(served, input=items).status_code == 200
    prompt = served.sim.runs()[0]["prompt"]
    for part in (
        tagged("apply_patch", input="+line"),
        "<tool_response>\npatched",
        tagged("local_shell", command=["ls"]),
        "a plot\n(An image that cannot be shown.)",
        "user\ngo on",
    ):
        assert part in prompt


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [{"type": "namespace"}]}, "tools[0].name"),
        ({"tools": [namespace("a", {"type": "function"})]}, "tools[0].tools[0].name"),
        ({"tools": [function("a__b"), namespace("a", function("b"))]}, "tools"),
        ({"tools": [namespace(n, *(function(f"f{i}") for i in range(65))) for n in "ab"]}, "tools"),
        ({"tools": [PATCH], "tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        (
            {"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [PATCH]}},
            "tool_choice",
        ),
    ],
)
def test_tools_that_cannot_be_served_are_a_400_that_names_the_field(served, fields, param):
    response = post(served, **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
