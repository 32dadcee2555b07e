"""No request gives a 500. The Daemon helper also fails on any traceback in the log."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.daemon import Daemon, tagged
from tests.support.simulator import Simulator

KEYWORDS = st.sampled_from(
    [
        "type",
        "properties",
        "required",
        "items",
        "enum",
        "const",
        "anyOf",
        "allOf",
        "oneOf",
        "not",
        "$ref",
        "$defs",
        "pattern",
        "minimum",
        "exclusiveMinimum",
        "maximum",
        "multipleOf",
        "description",
        "format",
        "default",
        "additionalProperties",
        "prefixItems",
        "patternProperties",
        "minItems",
        "maxLength",
        "dependencies",
        "unevaluatedProperties",
        "a",
    ]
)
SCALARS = st.sampled_from(
    [
        None,
        True,
        False,
        0,
        -1,
        2.5,
        10**400,
        "",
        "a",
        "#",
        "#/$defs/a",
        "#/properties/a",
        "\0",
        "object",
        "string",
        "integer",
        "array",
    ]
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=4),
)
SCHEMAS = st.dictionaries(KEYWORDS, VALUES, max_size=3).flatmap(
    lambda schema: st.sampled_from([schema, {"properties": {"a": schema}, "required": ["a"]}])
)


@pytest.fixture(
    scope="module", params=["Qwen2.5-3B.rkllm", "Qwen2-1.5B.rkllm"], ids=["own", "compact"]
)
def daemon(tmp_path_factory, request):
    with Daemon(Simulator(tmp_path_factory.mktemp("fuzz"), model_name=request.param)) as running:
        yield running


@settings(max_examples=150)
@given(schema=SCHEMAS, value=VALUES, as_tool=st.booleans())
@pytest.mark.slow
def test_no_schema_gives_a_500(daemon, schema, value, as_tool):
    daemon.sim.says(tagged("f", a=value))
    tools = [{"function": {"name": "f", "parameters": schema}}]
    form = {"type": "json_schema", "json_schema": {"schema": schema}}
    response = daemon.chat(tools=tools) if as_tool else daemon.chat(response_format=form)
    assert response.status_code in (200, 400, 422), daemon.log()[-3000:]


@pytest.mark.slow
def test_schemathesis_finds_no_failure(tmp_path):
    pytest.importorskip("schemathesis")
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    with Daemon(Simulator(tmp_path)) as daemon:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{daemon.url}/openapi.json"]
        options = ["--seed", "1", "--max-examples", "100", "--checks", checks]
        done = subprocess.run(
            [*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stdout + done.stderr
        for route in ("chat", "responses", "completions", "ollama_chat", "ollama_generate"):
            assert daemon.metric(f'rkagent_requests_total{{route="{route}",status="200"}}') > 10
