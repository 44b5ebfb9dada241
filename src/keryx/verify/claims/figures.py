"""Checks a report's measurements and quoted output against what commands printed."""

import re
from bisect import bisect_left
from functools import cached_property

from keryx.verify.claims.activity import Activity
from keryx.verify.claims.facts import Grading

_MAX_CHARACTERS = 8_000_000
_TIMING = re.compile(r"(?i)\d ?(?:[mnµu]?s|sec\w*)\b|faster|speed-?up|elapsed|time")
_NUMBER = re.compile(r"\d{1,15}(?:\.\d{1,20})?(?:e[+-]?\d{1,2})?")


class FigureGrader:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity

    @cached_property
    def _observed(self) -> str:
        """Return the goal, and all output other than the agent's own text read back."""
        transcript = self._activity.transcript
        outputs = (call.output for at, call in enumerate(transcript.calls) if at not in self._activity.own_text_calls)
        return f"{transcript.goal}\n" + "\n".join(outputs)[-_MAX_CHARACTERS:]

    @cached_property
    def _numbers(self) -> list[float]:
        texts = (self._observed, self._observed.replace(",", ""))
        return sorted({float(number) for text in texts for number in _NUMBER.findall(text)})

    @cached_property
    def _words(self) -> str:
        return _squeezed(self._observed)

    @cached_property
    def _timed(self) -> bool:
        calls = self._activity.transcript.calls
        runs = {run.call for run in self._activity.runs if not run.tally}
        return any(_TIMING.search(calls[position].output) for position in runs)

    def figure(self, figure: str) -> Grading | None:
        if not figure[-1].isdigit():
            return None if self._timed else Grading("unproven", f"no run in the log timed anything, to give {figure}")
        if self._was_printed(figure.replace(",", "")):
            return Grading("supported", "the figure is in the log's output", evidence=figure)
        return Grading("unproven", f"no command printed {figure}, or a number that rounds to it")

    def _was_printed(self, figure: str) -> bool:
        margin = 10.0 ** -len(figure.partition(".")[2])
        for scale in (1, 100, 1000, 0.01, 0.001):  # Percentages, and the next unit up or down.
            low, high = (float(figure) - margin / 2) / scale, (float(figure) + margin) / scale
            place = bisect_left(self._numbers, low)
            if place < len(self._numbers) and self._numbers[place] < high:
                return True
        return False

    def output(self, quoted: str) -> Grading | None:
        lines = [line for line in quoted.splitlines() if len(_squeezed(line)) >= 8 and not line.startswith("$")]
        if not lines:
            return None
        if seen := next((line for line in lines if _squeezed(line) in self._words), None):
            return Grading("supported", "a command printed it", evidence=seen)
        for position in sorted(self._activity.own_text_calls):
            call = self._activity.transcript.calls[position]
            if _squeezed(lines[0]) in _squeezed(str(call.arguments)):
                reason = "the agent wrote this text itself; no command produced it"
                return Grading("unproven", reason, evidence=lines[0], call=position)
        return Grading("unproven", "no command produced this output", evidence=lines[0])


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).lower()
