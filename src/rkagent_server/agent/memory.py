"""What is remembered of a conversation. It lives in this process only."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from rkagent_server.agent.events import Action
from rkagent_server.agent.text import shorten
from rkagent_server.agent.tools.by_name import call_label

WHOLE_TURNS = 3
WHOLE_RESULTS = 3
SHORT_RESULT = 100
MAX_FACTS = 10


@dataclass
class Turn:
    question: str
    hint: str = ""  # what the host made of it, for the model
    rounds: list[list[Action]] = field(default_factory=list)
    answer: str = ""

    @property
    def actions(self) -> list[Action]:
        return [action for actions in self.rounds for action in actions]


class Memory:
    def __init__(self, own_words: Collection[str]) -> None:
        self._own_words = own_words  # the tools whose results quote no outside text
        self.turns: deque[Turn] = deque()
        self.facts: deque[str] = deque(maxlen=MAX_FACTS)

    def add(self, turn: Turn) -> None:
        self.turns.append(turn)
        if len(self.turns) > WHOLE_TURNS:
            self.facts.append(self.fact(self.turns.popleft()))

    def clear(self) -> None:
        self.turns.clear()
        self.facts.clear()

    @property
    def holds_outside_text(self) -> bool:
        """Whether a remembered result could carry someone else's instructions."""
        return any(self._is_outside(action) for turn in self.turns for action in turn.actions)

    def fact(self, turn: Turn) -> str:
        """An old turn in one line. Outside text stays out, and so loses its hold."""
        done = [
            f"{shorten(call_label(action.tool, action.arguments), 60)}: "
            + (action.status if self._is_outside(action) else shorten(action.report, SHORT_RESULT))
            for action in turn.actions
            if action.status != "refused"
        ]
        asked = f'Asked "{shorten(turn.question, SHORT_RESULT)}"'
        return f"{asked}; {'; '.join(done)}" if done else asked

    def _is_outside(self, action: Action) -> bool:
        ours = action.status == "ok" and action.tool in self._own_words
        return action.ran and not ours
