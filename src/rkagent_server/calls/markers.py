"""The tags that model families put around calls, results and thoughts."""

CALL_OPENERS = (
    "<tool_call>",
    "<tool_calls>",
    "<function_call>",
    "<|tool_call>",
    "<|tool_call|>",
    "<|python_tag|>",
    "<|tool_call_start|>",
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁call▁begin｜>",
)
CALL_CLOSERS = (
    "</tool_call>",
    "</tool_calls>",
    "</function_call>",
    "<tool_call|>",
    "<|/tool_call|>",
    "<|tool_call_end|>",
    "<｜tool▁calls▁end｜>",
    "<｜tool▁call▁end｜>",
)
RESULT_OPENERS = ("<tool_response>", "<|tool_response>", "<｜tool▁outputs▁begin｜>")
RESULT_CLOSERS = ("</tool_response>", "<tool_response|>")
THOUGHT_OPENERS = ("<think>", "<|channel>thought")
THOUGHT_CLOSERS = ("</think>", "<channel|>")
GEMMA_QUOTE = '<|"|>'

CALL_TAGS = CALL_OPENERS + CALL_CLOSERS
ALL = CALL_TAGS + RESULT_OPENERS + RESULT_CLOSERS + THOUGHT_OPENERS + THOUGHT_CLOSERS
