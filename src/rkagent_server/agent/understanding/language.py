"""A language's words and answers, from its file in `languages/`. A new one needs no code."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path

from unicode_rbnf import FormatPurpose, RbnfEngine

from rkagent_server.values.textfiles import read_toml

FOLDER = Path(__file__).parent / "languages"
FALLBACK = "en"
Tags = Mapping[str, float]  # most tags only mark a word, and have the value 0
Phrase = tuple[str, ...]

_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"  # scripts in which each character is an atom
ATOM = re.compile(
    r"(?P<path>(?<![A-Za-z0-9])~?/[A-Za-z0-9_./-]*)"
    r"|(?P<package>(?!www\.)[A-Za-z][A-Za-z0-9_]+(?:\.[A-Za-z][A-Za-z0-9_]*){2,}"
    r"|(?:com|org)\.[A-Za-z][A-Za-z0-9_]+)"
    r"|(?P<date>[0-9]{4}-[0-9]{2}-[0-9]{2})"
    r"|(?P<clock>[0-9]{1,2}:[0-9]{2})"
    r"|(?P<number>[0-9]{1,9}(?:\.[0-9]{1,9})?)"
    r"|(?P<sign>(?<![A-Za-z0-9])-(?=[0-9]))"
    rf"|[{_UNSPACED}]|[ap]\.m\b\.?|[^\W\d_{_UNSPACED}]+(?:['’][a-z]{{1,2}}\b)?"
    r"|(?P<stop>[,.;!?。\n])|[%+&、]",
    re.IGNORECASE,
)
# Larger numbers are sums of these.
_SPELLED = (*range(100), *range(100, 1000, 100), *range(1000, 10000, 1000))


class Language:
    def __init__(self, path: Path) -> None:
        self.code = path.stem
        self._file = read_toml(path)
        self.topic_first: bool = self._file.get("topic_first", False)
        self.clipped_numbers: bool = self._file.get("clipped_numbers", False)
        self.has_own_letters = "letters" in self._file
        self.letters = re.compile(self._file.get("letters", "(?!)"))
        self.fold = str.maketrans(*self._file.get("fold", ("", "")))
        self.misspelt = listed(self._file.get("misspelt", ""))
        self.apps = {app: listed(names) for app, names in self._file.get("apps", {}).items()}
        self.claims: dict[str, list[str]] = self._file.get("claims", {})

    def say(self, answer: str, **values: object) -> str:
        """One of the host's answers. One that this language lacks is given in English."""
        if (template := self._file.get("answers", {}).get(answer)) is None:
            template = languages()[FALLBACK]._file["answers"][answer]
        if "name" in values:
            values["name"] = self._file.get("names", {}).get(values["name"], values["name"])
        return str(template).format(**values)

    def cause(self, code: str) -> str:
        """Why one of our own tools failed. Empty where the tool's English will do."""
        causes: dict[str, str] = self._file.get("causes", {})
        return causes.get(code) or causes.get("other", "")

    def app_name(self, app: str) -> str:
        return self.apps.get(app, [app])[0]

    def key(self, atom: str) -> str:
        """An atom as the lexicon holds it. Speech recognisers write no apostrophes."""
        return re.sub("['’]", "", atom.casefold().translate(self.fold))

    @cached_property
    def own_phrases(self) -> dict[Phrase, dict[str, float]]:
        phrases: dict[Phrase, dict[str, float]] = {}
        for text, tags in self._tagged():
            phrase = tuple(self.key(atom[0]) for atom in ATOM.finditer(text))
            phrases.setdefault(phrase, {}).update(tags)
        return phrases

    @cached_property
    def lexicon(self) -> Mapping[Phrase, Tags]:
        lender = self._file.get("borrows")
        return {**(languages()[lender].own_phrases if lender else {}), **self.own_phrases}

    @cached_property
    def atoms(self) -> set[str]:
        return {atom for phrase in self.lexicon for atom in phrase}

    def _tagged(self) -> Iterator[tuple[str, Tags]]:
        if "numbers" in self._file:
            engine = RbnfEngine.for_language(self._file["numbers"])
            for number in _SPELLED:
                spelled = engine.format_number(number, FormatPurpose.CARDINAL)
                for text in set(spelled.text_by_ruleset.values()):
                    yield text.replace("\u00ad", ""), {"number": number}
        for names in self.apps.values():
            yield from ((name, {"app": 0}) for name in names)
        for heading, texts in self._file.get("words", {}).items():
            pairs = (tag.partition("=") for tag in heading.split())
            tags = {name: float(value or 0) for name, _, value in pairs}
            yield from ((text, tags) for text in listed(texts))


@cache
def languages() -> dict[str, Language]:
    """Every language by its code, with English first."""
    paths = sorted(FOLDER.glob("*.toml"), key=lambda path: (path.stem != FALLBACK, path.stem))
    return {path.stem: Language(path) for path in paths}


def listed(text: str) -> list[str]:
    return [phrase.strip() for phrase in re.split(r"[,\n]", text) if phrase.strip()]


def normalise(text: str) -> str:
    """Text as it is compared: in lower case, in simplified characters, and with single spaces."""
    text = unicodedata.normalize("NFKC", text).casefold()
    for language in languages().values():
        text = text.translate(language.fold)
    return " ".join(text.replace("’", "'").replace("\u2011", "-").split())


def claims_an_action(text: str, *, in_person: bool = False) -> bool:
    """Whether a model's words say that something was done, or `in_person`, that it did it."""
    kinds = ["in_person"] if in_person else ["in_person", "impersonal"]
    patterns = (
        p for each in languages().values() for kind in kinds for p in each.claims.get(kind, ())
    )
    return any(re.search(pattern, normalise(text)) for pattern in patterns)
