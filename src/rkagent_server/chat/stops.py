"""Stop strings, which the runtime does not have."""

from collections.abc import Iterable


class StopFilter:
    """Passes text on, holding back only an end that may be the start of a stop string."""

    def __init__(self, stops: Iterable[str]) -> None:
        self.stopped = False
        self._stops = [stop for stop in stops if stop]
        self._first_characters = {stop[0] for stop in self._stops}
        self._held = ""

    def push(self, text: str) -> str:
        text, self._held = self._held + text, ""
        if self.stopped or self._first_characters.isdisjoint(text):
            return "" if self.stopped else text
        found = [position for stop in self._stops if (position := text.find(stop)) >= 0]
        if found:
            self.stopped = True
            return text[: min(found)]
        for position, char in enumerate(text):
            end = text[position:] if char in self._first_characters else None
            if end and any(stop.startswith(end) for stop in self._stops):
                self._held = end
                return text[:position]
        return text

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
