"""Wiring: load the model, choose its template, and warm it up. Runs on the worker thread."""

import logging
from dataclasses import replace
from pathlib import Path

from rkagent_server.calls.steering import byte_tokenizer
from rkagent_server.chat.model import ChatModel
from rkagent_server.engine.backend import Backend, ModelInfo
from rkagent_server.engine.runner import Runner
from rkagent_server.engine.snapshots import SnapshotStore
from rkagent_server.engine.warmup import QUESTION, TokenInputBroken, Traits, warm_up
from rkagent_server.engine.watchdog import Watchdog
from rkagent_server.prompt import builtin
from rkagent_server.prompt.selection import Selection, runtime_selection, select_format
from rkagent_server.settings import Settings
from rkagent_server.values.conversation import Message
from rkagent_server.values.errors import ApiError, LoadError

logger = logging.getLogger(__name__)


class Loader:
    def __init__(self, settings: Settings, watchdog: Watchdog) -> None:
        self._settings, self._watchdog = settings, watchdog
        self._path = Path(settings.model or "").expanduser()

    def load(self) -> tuple[Runner, ChatModel]:
        """Raise LoadError."""
        runner, model = self._load_npu() if self._settings.uses_npu else self._load_cpu()
        if model.steering:
            byte_tokenizer()
        steering = "on" if model.steering else "off"
        logger.info("Template: %s. Steering is %s.", model.format.description, steering)
        return runner, model

    def _load_cpu(self) -> tuple[Runner, ChatModel]:
        from rkagent_server.cpu.backend import CpuBackend

        settings = self._settings
        backend = CpuBackend(
            settings.model or "", context=settings.context, threads=settings.threads
        )
        info = backend.load()
        try:
            selection = self._select(settings.input, info)
            if not selection.format.raw:
                names = ", ".join(builtin.NAMES)
                raise LoadError(f"The CPU backend needs a chat template: --tokenizer or {names}.")
            return self._warm_up(backend, info, selection)
        except (ApiError, LoadError) as error:
            backend.close()
            raise LoadError(str(error)) from None

    def _load_npu(self) -> tuple[Runner, ChatModel]:
        from rkagent_server.rkllm.backend import RkllmBackend
        from rkagent_server.rkllm.log import NativeLog

        settings, log = self._settings, NativeLog()
        selection = self._select(settings.input)
        while True:
            for warning in selection.warnings:
                logger.warning("%s", warning)
            raw = selection.format.raw
            backend = RkllmBackend(
                self._path,
                settings.library,
                settings.runtime_version,
                context=settings.context,
                sampling=settings.sampling,
                raw=raw,
                # In raw mode the host knows the end markers. Gemma 4's calls need their own.
                skip_special=not raw and selection.family != builtin.GEMMA4,
                log=log,
            )
            info = backend.load()
            try:
                runner, model = self._warm_up(backend, info, selection)
            except ApiError as error:
                cause = backend.load_complaint() or str(error)
                backend.close()  # only a new handle leaves raw mode
                selection = self._fall_back(selection, error, cause)
            else:
                backend.traits = runner.traits
                return runner, model

    def _fall_back(self, failed: Selection, error: ApiError, cause: str) -> Selection:
        if isinstance(error, TokenInputBroken) and self._settings.input == "auto":
            logger.warning("Token input does not work on this runtime. Loading again with text.")
            return self._select("text")
        if failed.format.raw and self._settings.template == "auto":
            logger.warning("Raw mode failed (%s). Loading with the runtime's own template.", cause)
            return runtime_selection(failed.family)
        raise LoadError(f"The model loaded, but failed its warm-up: {cause}")

    def _select(self, input_kind: str, info: ModelInfo | None = None) -> Selection:
        settings, embedded = self._settings, info.template if info else None
        return select_format(
            self._path, settings.template, settings.tokenizer, input_kind, embedded
        )

    def _warm_up(
        self, backend: Backend, info: ModelInfo, selection: Selection
    ) -> tuple[Runner, ChatModel]:
        chat_format, wish = selection.format, self._settings.steering
        prompt = chat_format.render([Message("user", QUESTION)], (), thinking=False).prompt
        runner = Runner(backend, self._watchdog)
        traits = warm_up(
            runner.generate,
            prompt,
            # The runtime's own template would wrap resumed text in a new turn.
            try_pause=chat_format.raw and wish != "off",
            reuse_expected=selection.family != builtin.QWEN35,
        )
        if wish == "on" and chat_format.raw and not traits.resumes:
            logger.warning("The warm-up could not resume a paused run, but --steering is on.")
            traits = replace(traits, resumes=True)
        store = self._open_store() if chat_format.raw else None
        runner.configure(traits, store, info.fingerprint, chat_format.tokenizer)
        return runner, self._chat_model(info, selection, traits, prompt.ids is not None)

    def _chat_model(
        self, info: ModelInfo, selection: Selection, traits: Traits, sends_ids: bool
    ) -> ChatModel:
        by_ids = sends_ids or traits.text_gains_tokens
        has_ids = selection.format.tokenizer is not None and self._settings.input != "text"
        steering = traits.resumes and (has_ids or not by_ids)
        if traits.resumes and not steering:
            logger.warning("Text gains a BOS on this model, so steering needs its tokenizer.")
        return ChatModel(info, selection.format, steering, splice_ids=by_ids)

    def _open_store(self) -> SnapshotStore | None:
        folder, size = self._settings.snapshot_folder, self._settings.cache_size * 2**20
        try:
            return SnapshotStore(folder, size) if size else None
        except OSError as error:
            logger.warning("Snapshots are off, because %s cannot be used: %s", folder, error)
            return None
