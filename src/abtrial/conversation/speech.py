"""A spoken reply on a simulated clock: when each word ends, and where the user cuts in."""

import json
import math
import random
import re
from dataclasses import dataclass
from typing import NamedTuple

from abtrial.conversation.driver import UserFailed
from abtrial.model.conversation import BargeIn
from abtrial.model.experiment import Seed

TIMINGS = "words.json"
REPEATED_RUN = 4
"""Fewer words in a row than this come again by chance."""


class Word(NamedTuple):
    end_s: float
    upto: int
    """How much of the reply's text has been said by then."""


@dataclass(frozen=True)
class Speech:
    text: str
    start_s: float
    """When its first word begins."""
    words: tuple[Word, ...]

    @property
    def end_s(self) -> float:
        return self.words[-1].end_s

    def said_by(self, seconds: float) -> str:
        """A word that is under way has not been said."""
        return self.text[: max((w.upto for w in self.words if w.end_s <= seconds), default=0)]

    def moment(self, barge_in: BargeIn, seed: Seed, rng: random.Random) -> float | None:
        """When the user cuts in; `None` if the reply is over by then."""
        moments = [rng.uniform(barge_in.at_s[0], barge_in.at_s[-1])] if barge_in.at_s else []
        if barge_in.cue and (cue := re.search(seed.fill(barge_in.cue), self.text, re.IGNORECASE)):
            moments += [word.end_s for word in self.words if word.upto >= cue.end()][:1]
        return min(moments) if moments and min(moments) < self.end_s else None


def read_timings(text: str, content: bytes) -> Speech:
    """Words are found in the text in order. One spelt out, as for `$45`, only takes time."""
    try:
        given = [(str(w["word"]), float(w["start"]), float(w["end"])) for w in json.loads(content)]
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError):
        raise _failed("is not a list of {word, start, end}") from None
    starts = [start for _, start, _ in given]
    if (
        not given
        or starts != sorted(starts)
        or not all(0 <= a <= b < math.inf for _, a, b in given)
    ):
        raise _failed("holds no words, or times that are not seconds in order")
    written = [(_bare(found[0]), found.end()) for found in re.finditer(r"\S+", text)]
    words, at, matched = [], 0, 0
    for word, _, end in given:
        near = [bare for bare, _ in written[at : at + REPEATED_RUN]]
        if _bare(word) in near:
            at, matched = at + near.index(_bare(word)) + 1, matched + 1
        words.append(Word(end, written[at - 1][1] if at else 0))
    if 2 * matched < min(len(given), len(written)):
        raise _failed("does not time the words of the reply. Give those, and not what was heard")
    return Speech(text, starts[0], (*words[:-1], Word(max(w.end_s for w in words), len(text))))


def _bare(word: str) -> str:
    return re.sub(r"\W", "", word).casefold()


def _failed(how: str) -> UserFailed:
    return UserFailed(f"the augment command wrote a {TIMINGS} that {how}")


def repeated_words(said: str, reply: str) -> int:
    """The words of `reply` that lie in a run which had been `said` already."""
    before, now = ([w for w in map(_bare, text.split()) if w] for text in (said, reply))
    size = REPEATED_RUN
    runs = {tuple(before[n : n + size]) for n in range(len(before) - size + 1)}
    starts = (n for n in range(len(now)) if tuple(now[n : n + size]) in runs)
    return len({start + n for start in starts for n in range(size)})
