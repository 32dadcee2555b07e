"""Built-in formats, so that a bare .rkllm file works offline."""

import re
from importlib.resources import files

from rkagent_server.values.conversation import TemplateSource

R1 = "deepseek-r1"
GEMMA4 = "gemma4"
QWEN35 = "qwen3.5"

# In order: a distilled model's name holds its base model's too.
_FAMILIES = {
    R1: r"deepseek.*r1|r1.*distill",
    QWEN35: r"qwen[-_ ]?3[._p]?5(?!b)",
    "qwen3-instruct": r"qwen[-_ ]?3.*instruct",
    "qwen3": r"qwen[-_ ]?3(?!b)",
    "qwen2.5": r"qwen[-_ ]?2[._p]?5(?!b)",
    "qwen2": r"qwen[-_ ]?2",
    GEMMA4: r"gemma[-_ ]?4(?!b)",
}
NAMES = tuple(name for name in _FAMILIES if name != GEMMA4)


def family_of(file_name: str, jinja: str = "") -> str | None:
    """Tell a model's family, by its template before its name, which anyone can change."""
    if "<|turn>" in jinja:
        return GEMMA4
    if "<function=" in jinja and "<|vision_start|>" in jinja:
        return QWEN35
    return next(
        (name for name, sign in _FAMILIES.items() if re.search(sign, file_name, re.I)), None
    )


def builtin_source(name: str) -> TemplateSource:
    if name == R1:
        bos, eos = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
        return TemplateSource(_text("r1"), bos, (eos,), adds_bos=True)
    return TemplateSource(f'{{% set family = "{name}" %}}\n{_text("qwen")}', "", ("<|im_end|>",))


def _text(name: str) -> str:
    return (files(__package__) / "templates" / f"{name}.jinja").read_text(encoding="utf-8")
