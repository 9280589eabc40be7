"""Time a spoken reply on a simulated clock: when each word ends, and when the user interrupts."""

import json
import math
import random
import re
from dataclasses import dataclass
from typing import NamedTuple

from abtrial.conversation.driver import UserFailed
from abtrial.model.conversation import BargeIn
from abtrial.model.seed import Seed

TIMINGS = "words.json"
REPEATED_RUN = 4
"""The fewest words in a row that count as repeated. Shorter runs come again by chance."""
_LOOKAHEAD = 4
"""How many written words ahead a timed word is looked for."""


class Word(NamedTuple):
    """The end of one spoken word."""

    end_s: float
    chars_said: int
    """How much of the reply's text has been said by then."""


class _Timing(NamedTuple):
    word: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Speech:
    """A reply, with the time of each of its words."""

    text: str
    start_s: float
    """When its first word begins."""
    words: tuple[Word, ...]

    @property
    def end_s(self) -> float:
        return self.words[-1].end_s

    def said_by(self, seconds: float) -> str:
        """Return the text that has been said by then, without a word that is under way."""
        finished = [word.chars_said for word in self.words if word.end_s <= seconds]
        return self.text[: max(finished, default=0)]

    def time_to_say(self, chars: int) -> float:
        """Return the time by which this many characters of the text have been said."""
        for word in self.words:
            if word.chars_said >= chars:
                return word.end_s
        return self.end_s

    def interruption_time(self, barge_in: BargeIn, seed: Seed, rng: random.Random) -> float | None:
        """Return when the user interrupts, or None if the reply is over by then."""
        earliest_s = math.inf
        if barge_in.at_s:
            earliest_s = rng.uniform(barge_in.at_s[0], barge_in.at_s[-1])
        if barge_in.cue:
            cue = re.search(seed.fill(barge_in.cue), self.text, re.IGNORECASE)
            if cue:
                earliest_s = min(earliest_s, self.time_to_say(cue.end()))
        if earliest_s >= self.end_s:
            return None
        return earliest_s


def read_timings(text: str, content: bytes) -> Speech:
    """Match the words of a words.json to the reply's text, in order.

    A word that is not in the text, as when `$45` is spelt out, only takes time.
    """
    timings = _parse_timings(content)
    written = list(re.finditer(r"\S+", text))
    written_words = [_normalize(match[0]) for match in written]
    words = []
    position = 0
    chars_said = 0
    matched = 0
    for timing in timings:
        word = _normalize(timing.word)
        upcoming = written_words[position : position + _LOOKAHEAD]
        if word in upcoming:
            position += upcoming.index(word) + 1
            chars_said = written[position - 1].end()
            matched += 1
        words.append(Word(timing.end_s, chars_said))
    if 2 * matched < min(len(timings), len(written)):
        raise _bad_timings(
            "does not time the words of the reply. Give those, and not what was heard"
        )
    words[-1] = Word(max(word.end_s for word in words), len(text))
    return Speech(text, timings[0].start_s, tuple(words))


def _parse_timings(content: bytes) -> list[_Timing]:
    timings = []
    try:
        for entry in json.loads(content):
            timings.append(_Timing(str(entry["word"]), float(entry["start"]), float(entry["end"])))
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError):
        raise _bad_timings("is not a list of {word, start, end}") from None
    starts = [timing.start_s for timing in timings]
    in_range = all(0 <= timing.start_s <= timing.end_s < math.inf for timing in timings)
    if not timings or starts != sorted(starts) or not in_range:
        raise _bad_timings("holds no words, or times that are not seconds in order")
    return timings


def _normalize(word: str) -> str:
    """Drop a word's case and punctuation."""
    return re.sub(r"\W", "", word).casefold()


def _bad_timings(problem: str) -> UserFailed:
    return UserFailed(f"the augment command wrote a {TIMINGS} that {problem}")


def repeated_words(said: str, reply: str) -> int:
    """Count the words of `reply` that lie in a run of words that had been `said` already."""
    said_runs = set(_word_runs(said))
    repeated: set[int] = set()
    for start, run in enumerate(_word_runs(reply)):
        if run in said_runs:
            repeated.update(range(start, start + REPEATED_RUN))
    return len(repeated)


def _word_runs(text: str) -> list[tuple[str, ...]]:
    """Return every run of `REPEATED_RUN` words in a text, in order."""
    words = list(filter(None, map(_normalize, text.split())))
    starts = range(len(words) - REPEATED_RUN + 1)
    return [tuple(words[start : start + REPEATED_RUN]) for start in starts]
