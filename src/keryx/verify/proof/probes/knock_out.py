"""Loaded by each instrumented Python module. It notes the functions that are reached, and knocks one out.

This runs in the project's interpreter, of any version, and imports nothing of Keryx.
"""

import builtins
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def _other(value: object, depth: int = 0) -> object:
    """Return a different value of the same shape, so that only a test which looks at it can tell."""
    if isinstance(value, bool):
        return not value
    for kind, other in ((int, 4711), (float, 4711.5), (str, "keryx"), (bytes, b"keryx")):
        if isinstance(value, kind):
            return other
    if depth < 4 and isinstance(value, tuple):
        return tuple(_other(each, depth + 1) for each in value[:20]) or ("keryx",)
    if depth < 4 and isinstance(value, list):
        return [_other(value[0], depth + 1) if value else "keryx"] * (1 if len(value) > 1 else len(value) + 1)
    if depth < 4 and isinstance(value, dict):
        keys = [key for key in value if type(key) in (str, int)][:20]
        return {key: _other(value[key], depth + 1) for key in keys} or {"keryx": 1}
    return {"keryx"} if isinstance(value, set) else "keryx" if value is None else None


class Probe:
    def __init__(self, folder: str) -> None:
        with open(folder + "/switch", encoding="utf-8") as switch:  # noqa: PTH123
            number, _, self._value = switch.read().partition(" ")
        self._number, self._log = int(number or -1), folder + "/reached"
        self._seen: set[object] = set()
        self._last: dict[int, str] = {}
        self._tests: dict[int, set[str]] = {}
        self._os = (os.open, os.write, os.close, os.environ)  # before a test mocks them

    def enter(self, number: int) -> bool:
        """Whether this function is the one that is knocked out."""
        if self._number < 0:
            current = self._os[3].get("PYTEST_CURRENT_TEST", "")
            if self._last.get(number) != current:
                self._last[number], tests = current, self._tests.setdefault(number, set())
                test = current.rpartition(" (")[0].partition("[")[0]
                if len(tests) < _MAX_TESTS:
                    tests.add(test)
                self._note(number, test if test in tests else test.partition("::")[0], "")
        return number == self._number

    def value(self, made: "Callable[[], type] | None" = None) -> object:
        """Return the knocked-out result. An object becomes an empty one of the same class, which `made` gives."""
        try:
            return object.__new__(made()) if made and self._value == "None" else eval(self._value or "None", {})
        except (TypeError, NameError):
            return None

    def leave(self, number: int, value: object) -> object:
        kind = (number, type(value), value is True)
        if self._number < 0 and kind not in self._seen:
            self._seen.add(kind)
            # A proxy may compute its class or its items, and the test may be watching for that.
            other = _other(value) if issubclass(type(value), _PLAIN) else None
            self._note(number, "-", ascii(other))
            if type(other) in (int, float, dict):  # a test may look only at the sign, or at the keys
                self._note(number, "-", "{'keryx': 1}" if isinstance(other, dict) else f"-{other}")
        return value

    def _note(self, *fields: object) -> None:
        if fields not in self._seen:
            self._seen.add(fields)
            opened, write, close, _ = self._os
            descriptor = opened(self._log, os.O_WRONLY | os.O_APPEND)
            write(descriptor, ("\t".join(map(str, fields)) + "\n").encode())
            close(descriptor)


_MAX_TESTS = 30
"""Past this many tests that reach a function, only their files are noted."""
_PLAIN = (int, float, str, bytes, tuple, list, dict, set, type(None))
if "FOLDER" in globals():
    vars(builtins).setdefault("__keryx__", Probe(globals()["FOLDER"]))
