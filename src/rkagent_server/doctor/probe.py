"""Try on the real runtime what docs/runtime.md knows only from others, or not at all."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rkagent_server.doctor import cache_experiments as cache
from rkagent_server.doctor import cost_experiments as costs
from rkagent_server.doctor import run_experiments as runs
from rkagent_server.doctor.child import FileLog, in_child
from rkagent_server.doctor.finding import Finding, Status, failure, skipped
from rkagent_server.doctor.image_experiments import images
from rkagent_server.doctor.subject import Inconclusive, Subject
from rkagent_server.rkllm.features import FEATURES, Features
from rkagent_server.rkllm.library import Runtime
from rkagent_server.rkllm.parameters import LoadOptions

SMALL_CONTEXT = 512
# Others saw a cold load take 10 s for each GB. A slow SD card needs several times that.
LOAD_SECONDS_PER_GIB = 60


@dataclass(frozen=True)
class Need:
    """What an experiment cannot do without, and an old runtime lacks."""

    what: str
    is_met: Callable[[Features], bool]


TEMPLATE = Need("chat template of its own", lambda has: has.own_template)
COUNTS = Need("token counts", lambda has: has.counts_tokens)
LIMIT = Need("token limit for a single run", lambda has: has.limit_per_run)
TOOLS = Need("tools of its own", lambda has: has.native_tools)
FILES = Need("cache files that the daemon can use", lambda has: has.cache_files)
IMAGES = Need("image input that the daemon can use", lambda has: has.images)
PAUSES = Need("pauses", lambda has: has.pauses)


@dataclass(frozen=True)
class Experiment:
    run: Callable[[Subject], Finding]
    if_lost: Status = "failure"  # "warning" where the daemon avoids what crashed or hung
    longest: int = 12  # tokens in each reply
    context: int | None = SMALL_CONTEXT  # None takes the daemon's
    needs: Need | None = None

    @property
    def name(self) -> str:
        return self.run.__name__.replace("_", "-")


EXPERIMENTS = (
    Experiment(runs.load, context=None),
    Experiment(runs.speed, longest=32, context=None),
    Experiment(runs.end_of_reply, longest=64, needs=TEMPLATE),
    Experiment(runs.raw_mode),
    Experiment(runs.control_tokens, longest=24, needs=COUNTS),
    Experiment(runs.token_input),
    Experiment(runs.usage, needs=COUNTS),
    Experiment(runs.token_limit, needs=LIMIT),
    Experiment(runs.long_prompt),
    Experiment(runs.native_tools, "warning", longest=2, context=1024, needs=TOOLS),
    Experiment(cache.prefix_reuse, longest=2, needs=COUNTS),
    Experiment(cache.cache_file, longest=2, needs=FILES),
    Experiment(cache.damaged_cache_file, "warning", longest=2, needs=FILES),
    Experiment(cache.pause, needs=PAUSES),
    Experiment(cache.resume, needs=PAUSES),
    Experiment(cache.prefix_after_resume, needs=PAUSES),
    Experiment(cache.pause_on_end, longest=24, needs=PAUSES),
    Experiment(cache.clear_in_pause, "warning", needs=PAUSES),
    Experiment(costs.prices, needs=PAUSES),
    Experiment(costs.logits, "warning", longest=1, needs=COUNTS),
    Experiment(cache.abort, longest=24),
    Experiment(cache.early_abort, "warning"),
    Experiment(cache.cache_after_abort, "warning"),
    Experiment(images, context=2048, needs=IMAGES),
    Experiment(runs.destroy, "warning", longest=2),
)


class Probe:
    def __init__(self, runtime: Runtime, model: Path, options: LoadOptions, timeout: float) -> None:
        """Each experiment gets `timeout`, beside the time that its load may take."""
        self._runtime = runtime
        self._model = model
        self._options = options
        self._timeout = timeout + LOAD_SECONDS_PER_GIB * model.stat().st_size // 2**30
        self.log: list[str] = []  # what the library printed during the first experiment

    def findings(self, names: Collection[str]) -> Iterator[tuple[str, Finding]]:
        """Run the named experiments, or all of them. Each loads the model afresh."""
        chosen = [each for each in EXPERIMENTS if not names or each.name in names]
        try:
            scratch = self._scratch_folder()
        except OSError:
            yield chosen[0].name, failure("No folder takes a temporary file.", "Set TMPDIR.")
            return
        with scratch as folder:
            for experiment in chosen:
                if (need := experiment.needs) and not need.is_met(FEATURES[self._runtime.abi]):
                    yield (
                        experiment.name,
                        skipped(f"Runtime {self._runtime.version} has no {need.what}."),
                    )
                    continue
                conduct = partial(self._conduct, experiment, Path(folder))
                finding, lines = in_child(conduct, self._timeout, experiment.if_lost)
                self.log = self.log or lines
                yield experiment.name, finding
                if experiment.run is runs.load and finding.status == "failure":
                    return

    def _conduct(self, experiment: Experiment, folder: Path, log: FileLog) -> Finding:
        context = experiment.context or self._options.context
        options = replace(self._options, context=context, max_new_tokens=experiment.longest)
        subject = Subject(self._runtime, self._model, options, log, folder)
        try:
            return experiment.run(subject)
        except Inconclusive as reason:
            return skipped(str(reason))

    def _scratch_folder(self) -> tempfile.TemporaryDirectory[str]:
        # Android has no /tmp.
        places = (os.environ.get("TMPDIR"), "/tmp", "/data/local/tmp", self._model.parent)
        usable = (place for place in places if place and os.access(place, os.W_OK))
        return tempfile.TemporaryDirectory(prefix="rkagent-probe-", dir=next(usable, None))
