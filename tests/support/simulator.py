"""Build, steer and watch the simulated librkllmrt.so of tests/sim, in any process."""

import fcntl
import hashlib
import json
import os
import struct
import subprocess
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "tests" / "sim"
MODEL_MAGIC = bytes.fromhex("DAEEB336")
OLD_ABIS = ("1.1", "1.2.0", "1.2.1b1")
ABIS = (*OLD_ABIS, "1.2", "1.3")  # "1.2" is 1.2.1 to 1.2.3
FLAGS = ["-std=gnu11", "-O1", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden"]

# Modelled board time, in seconds (docs/runtime.md).
PER_DELIVERED, PER_PREFILLED, PER_LOAD = 0.195, 0.0065, 0.1
COUNTERS = ("runs", "delivered", "prefilled", "loads", "aborts", "overlapped", "shifted")

# What boards are known to do is on by default. What is only reported, or unknown, is off.
DEFAULTS = {
    "token_ms": 0,
    "prefill_ms": 0,  # for each token
    "run_ms": 0,  # for each run, a resumed one too
    "init_ms": 0,
    "load_ms": 0,  # for each cache file
    "context_limit": 4096,
    "driver": "0.9.8",  # the version that init prints
    "eos": "<|im_end|>",
    "bos": "<bos>",
    "adds_bos": False,
    "echo": False,  # say what stands between the prompt's last [[ and ]]; "!fail" fails the run
    "record": True,  # False keeps the counters alone
    "cache_padding": 0,  # bytes added to each cache file
    # Loading. A hang of any kind lasts until its setting is switched off.
    "init_failure": None,
    "rknn_program": False,  # one has filled IOMMU domain 0
    "no_template": False,  # the model file holds none that the runtime can parse
    "init_crash": False,
    "init_seems_fine": False,  # init returns 0 on a rejected model, and every run fails
    "init_hang": False,
    "destroy_hang": False,
    "raw_fails": None,
    "reset_keeps_tools": False,
    # A run.
    "run_error": None,
    "error_after": 0,  # tokens
    "npu_fails": None,  # every operation logs an error, and tokens keep coming as nonsense
    "npu_fails_after": 0,  # tokens of each run
    "run_crash": False,
    "hang": None,
    "hang_after": 0,  # tokens
    "missed_eos": False,  # EOS is delivered, and the model rambles on
    "silent_eos": False,  # the run ends with no token for EOS
    "null_text": False,  # NULL in place of every empty text
    "split_characters": False,  # parts of a character come as NORMAL tokens
    "callback_thread": False,
    "token_input_yields_zero": False,
    # Aborts.
    "tokens_after_abort": 0,
    "finish_after_abort": True,
    "early_abort_sticks": False,  # an abort between runs ends the next one
    "abort_poisons_cache": False,  # nonsense until a clear
    "load_after_abort_crashes": False,  # unless cleared
    # Pauses.
    "pause_unsupported": False,
    "resume_broken": None,
    "resume_loses_prefix": False,
    "clear_keeps_pause": False,
    # The cache.
    "no_prefix_reuse": False,  # as for Qwen3.5: cache files still work
    "no_token_reuse": False,
    "history_leaks": True,
    "null_cache_params_crash": True,  # 1.2 alone
    "damaged_cache_crashes": False,
    "save_fails": None,
    "load_fails": False,
    "cache_size_fails": False,
    "logits": None,  # by default one callback, with rows for the new tokens, and no FINISH
    # Embeddings and images.
    "row_width": 12,
    "bad_rows": None,  # of the hidden layer
    "image_outputs": 1,  # rows that the model reads for each token of an image
    "names_colour": False,  # the reply to an image is the colour of the last one in the cache
    "encoder_fails": None,
}

# True stands for the first choice.
CHOICES = {
    "init_failure": (
        "no_device",
        "wrong_soc",
        "model_too_new",
        "no_memory",
        "domain_full",
        "open_files",
        "silent",
    ),
    "raw_fails": ("run", "refused", "empty", "ignored"),
    "run_error": ("silent", "callback"),
    "npu_fails": ("matmul", "submit"),
    "hang": ("abortable", "forever"),
    "resume_broken": ("fresh", "error"),  # "fresh" takes the input for a new prompt
    "logits": ("no_reuse", "goes_on", "none", "wrong"),
    "bad_rows": ("zero", "nan", "none"),
    "encoder_fails": ("run", "nan", "short"),
    "save_fails": ("silent", "error", "truncated"),
}

SPECIAL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
ADDED_TOKENS = (
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
    "<think>",
    "</think>",
)


def build(abi, compiler="cc"):
    """Return the library for one of ABIS, compiled once for each state of its source."""
    command = [compiler, *FLAGS, "-DSIM_ABI=ABI_" + abi.upper().replace(".", "_")]
    digest = hashlib.sha256(repr(command).encode())
    for source in sorted(SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    folder = ROOT / "build" / "sim" / f"{abi}-{digest.hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / "librkllmrt.so"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            partial = folder / "partial"
            sources = sorted(SOURCES.glob("*.c"))
            subprocess.run([*command, *sources, "-pthread", "-o", partial], check=True)
            partial.rename(library)
    return library


class Simulator:
    """A library, a model file, and the control files in `folder`. DEFAULTS lists the settings.

    Every event has call, pid, time (by time.monotonic's clock) and overlapped. The calls are init,
    run, abort, clear, cache_size, load_cache, release_cache, set_chat_template,
    set_function_tools and destroy.

    A run has prompt, input ("text" or "tokens"), role, thinking, raw, system, tools, resumed, bos,
    save_to, keep_history and sampling from its start. `ended` is None until it becomes eos, length,
    paused, aborted, error or overflow. Then prefilled, cached, delivered, reply, shifted, leaked,
    poisoned and aligned (exact, whitespace, think, suffix or none) are filled in. A run for the
    hidden layer ends as rows, and has freed_rows. One with images has images, image_tokens,
    image_width, image_height and expanded.
    """

    def __init__(
        self,
        folder,
        abi="1.3",
        model_name="Qwen2.5-3B-Instruct_W8A8_RK3576.rkllm",
        compiler="cc",
        **settings,
    ):
        self.abi = abi
        self.folder = Path(folder)
        self.library = build(abi, compiler)
        self.model = self.folder / model_name
        self._control = self.folder / "simulator"
        self.env = {"RKLLM_SIM_DIR": str(self._control)}

        self._control.mkdir(parents=True, exist_ok=True)
        self.model.parent.mkdir(parents=True, exist_ok=True)
        self.model.write_bytes(MODEL_MAGIC + bytes(4092))
        os.utime(self.model, (1e9, 1e9))  # or the daemon would wait to see the copy end
        (self._control / "counters").write_bytes(bytes(4096))
        (self._control / "events").write_bytes(b"")
        self._lock = threading.RLock()
        self._settings = dict(DEFAULTS)
        self._scripts = 0
        self._events = {}
        self._events_read = 0
        self._forgotten = dict.fromkeys(COUNTERS, 0)
        self.configure(**settings)
        self.says("OK.")

    def says(self, *replies):
        """Give each fresh run the next reply; the last repeats. A run that saves takes none."""
        with self._lock:
            self._scripts += 1
            entries = {"serial": self._scripts, "count": len(replies), **dict(enumerate(replies))}
            self._write("replies", entries)

    def configure(self, **settings):
        for key, value in settings.items():
            if key not in DEFAULTS:
                raise TypeError(f"no setting {key!r}: see DEFAULTS in {__file__}")
            if key in CHOICES and value is True:
                settings[key] = CHOICES[key][0]
            elif key in CHOICES and value and value not in CHOICES[key]:
                raise ValueError(f"{key} is one of {CHOICES[key]}")
        with self._lock:
            self._settings.update(settings)
            self._write("settings", {key: value for key, value in self._settings.items() if value})

    def events(self):
        with self._lock, (self._control / "events").open("rb") as file:
            file.seek(self._events_read)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._events_read += len(line)
                event = json.loads(line.decode(errors="replace"))
                serial = event.pop("serial")
                if "call" in event or serial in self._events:
                    self._events[serial] = self._events.get(serial, {}) | event
            return list(self._events.values())

    def runs(self):
        return [event for event in self.events() if event["call"] == "run"]

    def forget(self):
        with self._lock:
            self.events()
            self._events.clear()
            self._forgotten = self._totals()

    def wait_for(self, predicate, timeout=30):
        """Return the first event for which `predicate(event)` holds, be it a run in progress."""
        deadline = time.monotonic() + timeout
        while True:
            events = self.events()
            for event in events:
                if predicate(event):
                    return event
            if time.monotonic() > deadline:
                raise TimeoutError(f"no such event; the last were {events[-5:]}")
            time.sleep(0.005)

    def counters(self):
        """Totals since `forget`, kept even when `record` is off."""
        return {name: total - self._forgotten[name] for name, total in self._totals().items()}

    def modelled_seconds(self):
        counted = self.counters()
        return (
            PER_DELIVERED * counted["delivered"]
            + PER_PREFILLED * counted["prefilled"]
            + PER_LOAD * counted["loads"]
        )

    def write_tokenizer(self, template_text, bos=None, eos=None, special=(), added=ADDED_TOKENS):
        """Put a tokenizer with one token a byte beside the model. Call it before the load.

        Prompts are then counted by it, as text or as ids. A `bos` is added to text input.
        """
        eos = eos or self._settings["eos"]
        special = [*SPECIAL_TOKENS, eos, *([bos] if bos else []), *special]
        words = list(dict.fromkeys([*special, *added]))
        (self._control / "vocabulary").write_bytes("".join(f"{w}\0" for w in words).encode())
        self.configure(eos=eos, **({"bos": bos, "adds_bos": True} if bos else {}))
        config = {"bos_token": bos, "eos_token": eos, "add_bos_token": bool(bos)}
        if template_text:
            config["chat_template"] = template_text
        folder = self.model.parent
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        (folder / "tokenizer.json").write_text(json.dumps(_byte_tokenizer(words, special)))

    def _totals(self):
        data = (self._control / "counters").read_bytes()
        return dict(zip(COUNTERS, struct.unpack_from(f"{len(COUNTERS)}q", data), strict=True))

    def _write(self, name, entries):
        text = "".join(f"{key}={value}\0" for key, value in entries.items())
        if text.count("\0") != len(entries):
            raise ValueError("the runtime's strings cannot hold a NUL")
        partial = self._control / f"{name}.partial"
        partial.write_bytes(text.encode(errors="surrogateescape"))
        partial.replace(self._control / name)


def _byte_tokenizer(words, special):
    # Byte-level vocabularies spell each unprintable byte as a character from U+0100 on.
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    stand_ins = iter(range(0x100, 0x200))
    vocabulary = {chr(byte if byte in printable else next(stand_ins)): byte for byte in range(256)}
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": False,
    }
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": word, "special": word in special, **plain}
            for number, word in enumerate(words, 256)
        ],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
