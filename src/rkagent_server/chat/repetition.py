"""Notice a reply that only repeats itself."""

from collections import defaultdict

LONGEST_PERIOD = 80
# Both must hold, so that a table's rule or a refrain is left alone.
FEWEST_ROUNDS = 5
FEWEST_TOKENS = 128


class LoopDetector:
    def __init__(self) -> None:
        self._position = 0
        self._places: defaultdict[str, list[int]] = defaultdict(list)  # where each token came
        self._streaks: dict[int, int] = {}  # by period: tokens that equalled the one before

    def repeats(self, token: str) -> bool:
        self._position += 1
        places = self._places[token]
        while places and self._position - places[0] > LONGEST_PERIOD:
            del places[0]
        periods = [self._position - place for place in places]
        places.append(self._position)
        self._streaks = {period: self._streaks.get(period, 0) + 1 for period in periods}
        return any(
            streak + period >= max(FEWEST_TOKENS, FEWEST_ROUNDS * period)
            for period, streak in self._streaks.items()
        )
