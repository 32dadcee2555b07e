"""The one owner of an LLMHandle: each method is one call of the library, made safely."""

import codecs
import logging
import os
import resource
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rkagent_server.rkllm.causes import context_limit, explain_failure, find_cause
from rkagent_server.rkllm.declarations import declarations_for
from rkagent_server.rkllm.features import FEATURES
from rkagent_server.rkllm.library import Runtime, open_library
from rkagent_server.rkllm.log import LogSource
from rkagent_server.rkllm.model_file import check_model_file
from rkagent_server.values.conversation import Sampling
from rkagent_server.values.errors import LoadError, RunError

logger = logging.getLogger(__name__)

# Token id, text and whether the token is WAITING for the rest of its character. True pauses.
OnToken = Callable[[int, str | None, bool], bool]

NORMAL, WAITING, FINISH, ERROR = range(4)
GO_ON, PAUSE = 0, 1
CPUS = 4
BIG_CORES, ONLY_CORES = 0xF0, 0x0F

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


@dataclass
class RunResult:
    code: int = 0
    finished: bool = False  # FINISH was seen, which it is not after a pause
    failed: bool = False
    prefill_tokens: int | None = None  # those not reused; reported with FINISH alone


class Handle:
    """A loaded model. Only `abort` may be called while another method is running."""

    def __init__(
        self,
        runtime: Runtime,
        model: Path,
        *,
        context: int,
        sampling: Sampling,
        skip_special: bool,
        log: LogSource,
        max_new_tokens: int | None = None,
    ) -> None:
        """Load the model. `max_new_tokens` caps each run where a run cannot set its own limit."""
        check_model_file(model)
        _raise_open_file_limit()
        self.features = FEATURES[runtime.abi]
        self._log = log
        self._max_new_tokens = max_new_tokens
        self._ffi: Any = declarations_for(runtime)
        self._lib = open_library(self._ffi, runtime.path)
        self._handle: Any = None
        self._aborts = 0
        self._aborts_changed = threading.Condition()

        self._on_token: OnToken | None = None
        self._result = RunResult()
        self._error: BaseException | None = None
        self._decoder = _Utf8Decoder("replace")
        self._paused = False
        # The library may keep any pointer that it is given, so these live as long as the handle.
        self._callback = self._ffi.callback("LLMResultCallback", self._on_result)
        self._kept: dict[str, object] = {}

        self.context = context
        self.load_log: list[str] = []  # init can seem to succeed; this then tells why runs fail
        self._load(model, sampling, skip_special)

    def run(
        self,
        data: str | Sequence[int],
        on_token: OnToken,
        *,
        sampling: Sampling | None = None,
        role: str = "user",
        thinking: bool = False,
        save_to: Path | None = None,
    ) -> RunResult:
        """Run until the reply ends or pauses. Not every runtime heeds `sampling`."""
        handle = self._open_handle()
        ffi, lib = self._ffi, self._lib
        request = ffi.new("RKLLMInput *")
        request.role = role_text = self._string(role)
        request.enable_thinking = thinking
        if isinstance(data, str):
            request.input_type = lib.RKLLM_INPUT_PROMPT
            request.prompt_input = content = self._string(data)
        else:
            request.input_type = lib.RKLLM_INPUT_TOKEN
            request.token_input.input_ids = content = ffi.new("int32_t[]", list(data))
            request.token_input.n_tokens = len(data)

        infer = ffi.new("RKLLMInferParam *")
        infer.mode = lib.RKLLM_INFER_GENERATE
        infer.keep_history = 0
        # Never NULL: that crashes 1.2.3 once anything has been saved.
        infer.prompt_cache_params = cache = ffi.new("RKLLMPromptCacheParam *")
        cache.save_prompt_cache = save_to is not None
        cache.prompt_cache_path = cache_path = ffi.new("char[]", os.fsencode(save_to or ""))
        per_run = None
        if sampling is not None and self.features.sampling_per_run:
            infer.sampling_params = per_run = ffi.new("RKLLMSamplingParam *")
            _set_sampling(per_run, sampling)
            infer.max_new_tokens = min(sampling.max_tokens, self.context)

        # A pause may fall inside a character, which only an empty input lets the model complete.
        if data or not self._paused:
            self._decoder.reset()
        self._paused = False
        self._on_token = on_token
        self._result = result = RunResult()
        try:
            result.code = lib.rkllm_run(handle, request, infer, ffi.NULL)
        finally:
            self._on_token = None
            self._kept["run"] = (request, role_text, content, infer, cache, cache_path, per_run)
        error, self._error = self._error, None
        if error is not None:
            raise error
        result.failed |= result.code != 0
        return result

    def abort(self) -> None:
        """End the run, from any thread, from `on_token` or after `close`. Tokens may follow."""
        # No lock is held over the call: it may wait for a callback that is itself aborting.
        with self._aborts_changed:
            handle = self._handle
            if handle is None:
                return
            self._aborts += 1
        try:
            code = self._lib.rkllm_abort(handle)
        finally:
            with self._aborts_changed:
                self._aborts -= 1
                self._aborts_changed.notify_all()
        if code != 0:
            # The log is left to whoever is running: it may hold why that run failed.
            raise RunError(f"rkllm_abort returned {code}.")

    def clear(self) -> None:
        self._call("rkllm_clear_kv_cache", 0, self._ffi.NULL, self._ffi.NULL)

    def cache_size(self) -> int | None:
        """The tokens held: the last run's prompt, and all that it delivered but the last."""
        size = self._ffi.new("int[1]")
        code = self._lib.rkllm_get_kv_cache_size(self._open_handle(), size)
        return int(size[0]) if code == 0 else None

    def load_cache(self, path: Path) -> None:
        self._call("rkllm_load_prompt_cache", self._ffi.new("char[]", os.fsencode(path)))

    def release_cache(self) -> None:
        self._call("rkllm_release_prompt_cache")

    def enter_raw_mode(self) -> None:
        """From now on input goes in as it is. Only a new handle leaves this mode."""
        self._call("rkllm_set_chat_template", *(self._string("") for _ in range(3)))

    def reset_template(self) -> None:
        """Undo `set_tools`."""
        self._call("rkllm_set_chat_template", self._ffi.NULL, self._ffi.NULL, self._ffi.NULL)

    def set_tools(self, system: str, tools_json: str) -> None:
        texts = (system, tools_json, "tool_response")
        self._call("rkllm_set_function_tools", *(self._string(text) for text in texts))

    def close(self) -> None:
        """Destroy the handle, which has been known to hang. A second call does nothing."""
        with self._aborts_changed:
            handle, self._handle = self._handle, None
            self._aborts_changed.wait_for(lambda: self._aborts == 0)
        if handle is not None:
            self._check("rkllm_destroy", self._lib.rkllm_destroy(handle))

    def _load(self, model: Path, sampling: Sampling, skip_special: bool) -> None:
        self._init(model, sampling, skip_special)
        limit = context_limit(self.load_log)
        if limit is not None and limit < self.context:
            logger.warning("The model's context is %d tokens, not %d", limit, self.context)
            with suppress(RunError):
                self.close()
            self.context = limit
            self._init(model, sampling, skip_special)
        cause = find_cause(self.load_log)
        rejected = cause is not None and cause.lasting  # init can return 0 even so
        if self._handle is None or rejected:
            with suppress(RunError):
                self.close()
            reason = explain_failure(self.load_log)
            raise LoadError(f"{model.name} did not load. {reason}", lasting=rejected)

    def _init(self, model: Path, sampling: Sampling, skip_special: bool) -> None:
        ffi = self._ffi
        param = ffi.new("RKLLMParam *")
        param.model_path = path = ffi.new("char[]", os.fsencode(model))
        param.max_context_len = self.context
        param.max_new_tokens = self._max_new_tokens or self.context
        param.n_keep = -1
        param.skip_special_token = skip_special
        _set_sampling(param, sampling)
        param.extend_param.embed_flash = 1
        param.extend_param.n_batch = 1
        param.extend_param.enabled_cpus_num = CPUS
        param.extend_param.enabled_cpus_mask = cpu_mask(os.sysconf("SC_NPROCESSORS_CONF"))
        empty = self._string("")
        if self.features.image_tags_at_init:
            param.img_start = param.img_end = param.img_content = empty
        callback = self._callback
        if self.features.callback_in_struct:
            callback = ffi.new("RKLLMCallback *", {"result_callback": callback})
        self._kept["init"] = (param, path, empty, callback)

        handle = ffi.new("void **")
        self._log.take()
        code = self._lib.rkllm_init(handle, param, callback)
        self.load_log = self._log.take()
        if code == 0 and handle[0]:
            self._handle = handle[0]

    def _on_result(self, result: Any, _userdata: Any, state: int) -> int:
        on_token = self._on_token
        if on_token is None:
            return GO_ON
        try:
            if state == FINISH:
                self._result.finished = True
                if result:
                    self._result.prefill_tokens = result.perf.prefill_tokens
            elif state == ERROR:
                self._result.failed = True
            elif self._error is not None:
                self._lib.rkllm_abort(self._handle)
            elif result and state in (NORMAL, WAITING):
                undecoded = self._decoder.getstate()
                raw = result.text
                text = self._decoder.decode(self._ffi.string(raw)) if raw else None
                if on_token(result.token_id, text, state == WAITING):
                    self._decoder.setstate(undecoded)  # a paused token is not kept
                    self._paused = True
                    return PAUSE
        except BaseException as error:
            # cffi would print it and return 0, and the model would talk on.
            self._error = error
            self._lib.rkllm_abort(self._handle)
        return GO_ON

    def _string(self, text: str) -> Any:
        # A NUL would end the C string, and a lone surrogate has no UTF-8.
        return self._ffi.new("char[]", text.replace("\0", "\u2400").encode(errors="replace"))

    def _open_handle(self) -> Any:
        if self._handle is None:
            raise RunError("The model is closed.")
        return self._handle

    def _call(self, function: str, *arguments: Any) -> None:
        code = getattr(self._lib, function)(self._open_handle(), *arguments)
        self._kept[function] = arguments
        self._check(function, code)

    def _check(self, function: str, code: int) -> None:
        if code != 0:
            raise RunError(f"{function} returned {code}. {explain_failure(self._log.take())}")


def cpu_mask(cores: int) -> int:
    """RK3576 and RK3588 number their four big cores last."""
    return BIG_CORES if cores >= 2 * CPUS else ONLY_CORES


def _set_sampling(target: Any, sampling: Sampling) -> None:
    # How the library treats a temperature of 0 is unknown; one candidate means the same.
    target.top_k = 1 if sampling.greedy else sampling.top_k
    target.temperature = sampling.temperature or 1.0
    target.top_p = sampling.top_p
    target.repeat_penalty = sampling.repeat_penalty
    target.frequency_penalty = sampling.frequency_penalty
    target.presence_penalty = sampling.presence_penalty
    target.mirostat = 0
    target.mirostat_tau = 5.0
    target.mirostat_eta = 0.1


def _raise_open_file_limit() -> None:
    # Each NPU buffer is a file descriptor, and a model has over a thousand.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
