"""One module for each way that models write a call."""

from rkagent_server.calls.dialects import (
    gemma_call,
    json_call,
    python_call,
    single_string,
    xml_call,
)

DIALECTS = tuple(
    module.DIALECT for module in (json_call, xml_call, single_string, gemma_call, python_call)
)
