"""Which image encoder belongs to a .rkllm file, and how its model marks an image."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from rkagent_server.values.images import ImageTags

_SOC = re.compile(r"r[kv]\d{4}")
USUAL_TAGS = ImageTags("<|vision_start|>", "<|vision_end|>", "<|image_pad|>")
_AROUND = "<fake_token_around_image>"
# A sign in the family's name, a token that only its tokenizer has, and its tags. InternVL comes
# first, since its tokenizer is Qwen's with more in it.
_FAMILIES = (
    ("internvl", "<IMG_CONTEXT>", ImageTags("<img>", "</img>", "<IMG_CONTEXT>")),
    ("smolvlm", _AROUND, ImageTags(f"{_AROUND}<global-img>", _AROUND, "<image>")),
    ("minicpm", "<slice>", ImageTags("<image>", "</image>\n", "<unk>")),
    ("deepseekocr", "<|grounding|>", ImageTags("", "", "<｜▁pad▁｜>")),
    ("qwen", USUAL_TAGS.content, USUAL_TAGS),
)
TAG_TOKENS = frozenset(re.findall("<.+?>", "".join("".join(tags) for *_, tags in _FAMILIES)))


def find_encoder(model: Path) -> Path | None:
    with suppress(OSError):
        name = encoder_among(model.name, [path.name for path in model.parent.iterdir()])
        return model.with_name(name) if name else None
    return None


def encoder_among(model: str, neighbours: Collection[str]) -> str | None:
    """The .rknn file in a model's folder that has "vision" in its name, after the model's.

    Neither file names the other, and another model's encoder would make the runtime read past
    the end of its rows. So a name that says nothing is taken only beside a lone model.
    """
    name, files = _squeezed(Path(model).stem), sorted(map(Path, neighbours))
    alone = sum(path.suffix.lower() == ".rkllm" for path in files) == 1
    for path in files:
        family, vision, rest = _squeezed(path.stem).partition("vision")
        if path.suffix.lower() != ".rknn" or not vision or path.name.startswith("."):
            continue
        chips = {*_SOC.findall(name)}, {*_SOC.findall(family + rest)}
        same_chip = not all(chips) or chips[0] == chips[1]
        if same_chip and (name.startswith(family) if family else alone):
            return path.name
    return None


def image_tags(names: str, control_tokens: Collection[str]) -> ImageTags | None:
    """A family's tags, by its tokenizer before its files' names. None if it is unknown."""
    by_token = (tags for _, token, tags in _FAMILIES if token in control_tokens)
    by_name = (tags for sign, _, tags in _FAMILIES if sign in _squeezed(names))
    return next(by_token, None) or next(by_name, None)


def _squeezed(name: str) -> str:
    return re.sub(r"[^a-z\d]", "", name.lower())
