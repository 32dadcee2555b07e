"""Checkpoints small enough to make in a test, and a plain numpy model to check them against."""

import json
import math

import numpy as np

HIDDEN, HEADS, KV_HEADS, LAYERS = 64, 4, 2, 4
ADDED = {"<|endoftext|>": True, "<|im_start|>": True, "<|im_end|>": True, "<tool_call>": False}
END_OF_TEXT, IM_START, IM_END, TOOL_CALL = range(257, 261)
VOCABULARY = 288  # padded past the last token, as Qwen's is
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def tokenizer_json():
    """Token n is byte n, and the one merge is "qq"."""
    visible = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_ins = iter(range(256, 512))
    vocab = {chr(byte if byte in visible else next(stand_ins)): byte for byte in range(256)}
    steps = [{"type": "Split", "pattern": {"Regex": QWEN_SPLIT}}, {"type": "ByteLevel"}]
    return {
        "model": {"type": "BPE", "vocab": vocab | {"qq": 256}, "merges": [["q", "q"]]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "added_tokens": [
            {"id": token, "content": text, "special": special}
            for token, (text, special) in enumerate(ADDED.items(), END_OF_TEXT)
        ],
    }


def make_config(family="qwen2", **changes):
    return {
        "model_type": family,
        "hidden_size": HIDDEN,
        "intermediate_size": 96,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "num_hidden_layers": LAYERS,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6,
        "rope_theta": 500.0,
        "vocab_size": VOCABULARY,
        "tie_word_embeddings": False,
        "eos_token_id": [IM_END, END_OF_TEXT],
        **changes,
    }


def random_weights(config):
    random = np.random.default_rng(7)
    size = config.get("head_dim", HIDDEN // HEADS)
    inner = config["intermediate_size"]
    shapes = {"model.embed_tokens.weight": (VOCABULARY, HIDDEN), "model.norm.weight": (HIDDEN,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (VOCABULARY, HIDDEN)
    layer = {
        "input_layernorm.weight": (HIDDEN,),
        "post_attention_layernorm.weight": (HIDDEN,),
        "self_attn.o_proj.weight": (HIDDEN, HEADS * size),
        "mlp.gate_proj.weight": (inner, HIDDEN),
        "mlp.up_proj.weight": (inner, HIDDEN),
        "mlp.down_proj.weight": (HIDDEN, inner),
    }
    for part, heads in {"q": HEADS, "k": KV_HEADS, "v": KV_HEADS}.items():
        layer[f"self_attn.{part}_proj.weight"] = (heads * size, HIDDEN)
        if config["model_type"] == "qwen2" or config.get("attention_bias"):
            layer[f"self_attn.{part}_proj.bias"] = (heads * size,)
        if config["model_type"] == "qwen3" and part != "v":
            layer[f"self_attn.{part}_norm.weight"] = (size,)
    for n in range(LAYERS):
        shapes |= {f"model.layers.{n}.{name}": shape for name, shape in layer.items()}

    def values(name, shape):
        noise = random.standard_normal(shape, np.float32)
        if "embed_tokens" in name:
            return noise
        return 1 + noise / 5 if "norm" in name else noise / math.sqrt(shape[-1])

    return {name: values(name, shape) for name, shape in shapes.items()}


def scripted_weights(config, successors):
    """A model whose likeliest next token depends on the last alone, by this table."""
    weights = random_weights(config)
    for name in weights:
        if name.endswith(("o_proj.weight", "down_proj.weight", "lm_head.weight")):
            weights[name][:] = 0
    for token, following in successors.items():
        weights["lm_head.weight"][following] += weights["model.embed_tokens.weight"][token]
    return weights


def write_safetensors(path, weights, dtype):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in weights.items():
        if dtype == "BF16":
            stored = ((values.view(np.uint32) + 0x8000) >> 16).astype("<u2").tobytes()
        else:
            stored = values.astype({"F16": "<f2", "F32": "<f4", "I8": "i1"}[dtype]).tobytes()
        offsets = [len(data), len(data) + len(stored)]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        data += stored
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_checkpoint(folder, config=None, weights=None, *, dtype="F32", shards=1, **settings):
    config = config or make_config()
    weights = weights or random_weights(config)
    files = {
        "config.json": config,
        "tokenizer.json": tokenizer_json(),
        "tokenizer_config.json": {"eos_token": "<|im_end|>", "chat_template": TEMPLATE, **settings},
    }
    places = dict.fromkeys(weights, "model.safetensors")
    if shards > 1:
        places = {name: f"model-{n % shards}.safetensors" for n, name in enumerate(weights)}
        files["model.safetensors.index.json"] = {"weight_map": places}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    for file in set(places.values()):
        held = {name: weights[name] for name in weights if places[name] == file}
        write_safetensors(folder / file, held, dtype)
    return folder


def rotary_frequencies(config, size):
    """Return them with the factor on their sines and cosines."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    theta = rope.get("rope_theta", config["rope_theta"])
    plain = theta ** -(np.arange(0, size, 2) / size)
    slowed = plain / rope.get("factor", 1)
    trained = rope.get("original_max_position_embeddings")
    match rope.get("rope_type") or rope.get("type"):
        case "llama3":
            turns = trained * plain / (2 * math.pi)
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            return plain * kept + slowed * (1 - kept), 1
        case "yarn":
            fast, slow = (size / 2 * math.log(trained / (n * 2 * math.pi), theta) for n in (32, 1))
            ramp = [max(0, math.floor(fast)), min(size - 1, math.ceil(slow))]
            kept = np.interp(np.arange(size // 2), ramp, [1, 0])
            return plain * kept + slowed * (1 - kept), 1 + math.log(rope["factor"]) / 10
    return slowed, 1


def reference_logits(config, weights, tokens):
    """The last token's logits, computed in the checkpoint's own layout."""
    size = config.get("head_dim", HIDDEN // HEADS)
    frequencies, scale = rotary_frequencies(config, size)
    angles = np.outer(np.arange(len(tokens)), frequencies)
    cos, sin = np.cos(angles) * scale, np.sin(angles) * scale

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def heads(x, name, rotate):
        x = linear(x, f"{name}_proj").reshape(len(tokens), -1, size).swapaxes(0, 1)
        if f"{name}_norm.weight" in weights:
            x = norm(x, f"{name}_norm")
        if rotate:
            a, b = np.split(x, 2, -1)
            x = np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)
        return x.repeat(HEADS // len(x), 0)

    x = weights["model.embed_tokens.weight"][tokens]
    for n in range(LAYERS):
        at = f"model.layers.{n}"
        rotate = config["model_type"] != "smollm3" or (n + 1) % 4 != 0
        normed = norm(x, f"{at}.input_layernorm")
        q, k, v = (heads(normed, f"{at}.self_attn.{p}", rotate and p != "v") for p in "qkv")
        attention = np.tril(np.exp(q @ k.swapaxes(1, 2) / math.sqrt(size)))
        mixed = attention / attention.sum(-1, keepdims=True) @ v
        x = x + linear(mixed.swapaxes(0, 1).reshape(len(tokens), -1), f"{at}.self_attn.o_proj")
        normed = norm(x, f"{at}.post_attention_layernorm")
        gate = linear(normed, f"{at}.mlp.gate_proj")
        inner = gate / (1 + np.exp(-gate)) * linear(normed, f"{at}.mlp.up_proj")
        x = x + linear(inner, f"{at}.mlp.down_proj")
    head = "model.embed_tokens" if config["tie_word_embeddings"] else "lm_head"
    return linear(norm(x[-1], "model.norm"), head)
