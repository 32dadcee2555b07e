"""Experiments on what work costs: the prices that decide a pause, and the logits mode."""

from itertools import pairwise

from rkagent_server.doctor.cache_experiments import AT_TOKEN, PREFIX
from rkagent_server.doctor.finding import Finding, skipped
from rkagent_server.doctor.subject import Subject
from rkagent_server.engine.prices import PriceMeter, Timing
from rkagent_server.values.errors import NpuFailure, RunError

_ROUNDS = 3
_LONGEST_PAUSE = 12  # tokens that steering supplies at once, in a usual call


def prices(subject: Subject) -> Finding:
    """Time runs as the daemon does, and say which pauses it would take."""
    expected, meter = subject.baseline(PREFIX), PriceMeter()
    for _ in range(_ROUNDS):
        subject.handle.clear()
        paused = subject.run(PREFIX, lambda reply: len(reply.ids) == AT_TOKEN)
        try:
            resumed = subject.run(expected.texts[AT_TOKEN - 1])
        except NpuFailure:
            raise
        except RunError:
            resumed = None
        if paused.finished or resumed is None or not (paused.times and resumed.times):
            return skipped("It needs a pause that can be resumed.")
        timing = Timing()
        timing.first, timing.resumes = paused.times[0], resumed.times[:1]
        timing.tokens.extend(later - earlier for earlier, later in pairwise(resumed.times))
        meter.add(timing, expected.prompt_tokens, supplied=1)
    found = meter.prices
    paying = next((n for n in range(1, _LONGEST_PAUSE + 1) if found.pause_pays(n)), None)
    verdict = f"A pause pays if it saves {paying} or more tokens" if paying else "No pause pays"
    return timed_prices(found.timed(), verdict)


def timed_prices(seconds: dict[str, float], lead: str) -> Finding:
    """A passed check that shows prices, which are too small for `passed` to round."""
    each = (f"a {kind.replace('_', ' ')} {value * 1000:.1f} ms" for kind, value in seconds.items())
    measured = {f"{kind}_seconds": round(value, 5) for kind, value in seconds.items()}
    return Finding("pass", f"{lead}: {', '.join(each)}" if seconds else lead, measured=measured)
