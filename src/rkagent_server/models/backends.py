"""Open a spec's Backend, in this process or in a child.

A child imports this module, so it must stay light: no settings, templates or tokenizers.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rkagent_server.engine.backend import Backend
from rkagent_server.host.logs import configure_logging

if TYPE_CHECKING:
    from rkagent_server.models.spec import ModelSpec
    from rkagent_server.rkllm.parameters import LoadOptions


def open_cpu(spec: "ModelSpec") -> Backend:
    from rkagent_server.cpu.backend import CpuBackend

    return _placed(
        spec, partial(CpuBackend, spec.source, context=spec.context, threads=spec.threads)
    )


def open_npu(spec: "ModelSpec", options: "LoadOptions", *, raw: bool) -> Backend:
    return _placed(spec, partial(_npu, spec.path, spec.library, spec.runtime_version, options, raw))


def _npu(
    model: Path, library: Path | None, version: str | None, options: "LoadOptions", raw: bool
) -> Backend:
    from rkagent_server.rkllm.backend import RkllmBackend
    from rkagent_server.rkllm.log import process_log

    return RkllmBackend(model, library, version, options, raw=raw, log=process_log())


def _placed(spec: "ModelSpec", make: Callable[[], Backend]) -> Backend:
    if spec.isolation is None:
        return make()
    from rkagent_server.isolation.backend import ChildBackend

    return ChildBackend(partial(_in_child, partial(configure_logging, *spec.isolation), make))


def _in_child(start_logging: Callable[[], None], make: Callable[[], Backend]) -> Backend:
    start_logging()
    return make()
