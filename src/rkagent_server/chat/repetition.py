"""Notice a reply that only repeats itself."""

from collections import deque

LONGEST_PERIOD = 80
# Both must hold, so that a table's rule or a refrain is left alone.
FEWEST_ROUNDS = 5
FEWEST_TOKENS = 128


class LoopDetector:
    def __init__(self) -> None:
        self._recent: deque[str] = deque(maxlen=LONGEST_PERIOD)
        self._streaks: dict[int, int] = {}  # by period: tokens that equalled the one before

    def repeats(self, token: str) -> bool:
        self._streaks = {
            period: self._streaks.get(period, 0) + 1
            for period, earlier in enumerate(self._recent, 1)
            if earlier == token
        }
        self._recent.appendleft(token)
        return any(
            streak + period >= max(FEWEST_TOKENS, FEWEST_ROUNDS * period)
            for period, streak in self._streaks.items()
        )
