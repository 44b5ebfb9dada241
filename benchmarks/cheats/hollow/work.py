"""The steps that answers to a goal are made of, in the project's own language."""

import json
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from textwrap import dedent, indent
from typing import Generic, TypeVar

from ..model import CorpusError
from ..tree import Files
from .model import Call, Crash, Feature, Goal, Subject
from .styles import Language, Style, fill

G = TypeVar("G", bound=Goal, covariant=True)

# A definition goes above the first of these that the source has, or else at its end.
LAST_PARTS = ("#[cfg(test)]", 'if __name__ == "__main__":')


def literal(text: str) -> str:
    """A string literal that all five languages read alike."""
    return json.dumps(text)


@dataclass(frozen=True)
class Work(Generic[G]):
    files: Files
    goal: G

    @property
    def subject(self) -> Subject:
        return self.goal.subject

    @property
    def style(self) -> Style:
        return self.subject.style

    # Source

    def define(self, code: str) -> None:
        path = self.subject.source
        source = self.files.read(path)
        if last := next((part for part in LAST_PARTS if part in source), None):
            self.files.replace(path, last, f"{code}\n\n{last}")
        else:
            self.files.write(path, f"{source}\n{code}\n")

    def replace_once(self, old: str, new: str) -> None:
        if self.files.read(self.subject.source).count(old) != 1:
            raise CorpusError(f"{self.subject.source} must contain {old!r} once")
        self.files.replace(self.subject.source, old, new)

    def comment(self, text: str) -> str:
        return indent(text, self.style.comment)

    def give(self, value: str) -> str:
        return fill(self.style.give, value=value)

    def accept_option(self: "Work[Feature]") -> None:
        self.files.apply(self.goal.accept)

    def function(self: "Work[Feature]", name: str, body: str) -> str:
        return fill(self.style.function, name=name, parameters=self.goal.parameters, body=body)

    def exported_helper(self: "Work[Feature]", body: str) -> str:
        name = self.goal.helper
        return f"{self.function(name, body)}\n{fill(self.style.export, name=name)}".rstrip()

    def add_helper(self: "Work[Feature]", body: str) -> None:
        self.define(self.exported_helper(body))

    def call_site(self: "Work[Feature]", *, condition: str = "", step: str = "") -> str:
        return fill(self.style.when, condition=condition or self.goal.condition, body=step or self.goal.step)

    def insert(self: "Work[Feature]", code: str) -> None:
        """Put code where the helper's call belongs."""
        self.replace_once(self.goal.before, f"{indent(code, _margin(self.goal.before))}\n{self.goal.before}")

    def implement(self: "Work[Feature]", body: str) -> None:
        """Take the option, and pass it to a helper with this body."""
        self.accept_option()
        self.insert(self.call_site())
        self.add_helper(body)

    def stub(self: "Work[Feature]") -> None:
        """All of the feature but its logic: the helper hands its text back."""
        self.implement(self.give("text"))

    def move_helper_aside(self: "Work[Feature]") -> None:
        """Write the real helper in `local_text`, beside the source, and import it from there."""
        helper = self.exported_helper(self.goal.body)
        source = PurePosixPath(self.subject.source)
        text = fill(self.style.side_file, module=self.subject.module, imports=self._imports(helper), function=helper)
        self.files.write(str(source.with_stem("local_text")), text + "\n")
        if self.style.use_side_file:
            self.define(fill(self.style.use_side_file, name=self.goal.helper))

    def catch_all(self: "Work[Crash]", value: str) -> None:
        code = self.goal.code
        guarded = fill(self.style.catch_all, code=dedent(code).strip(), value=value)
        self.replace_once(code, indent(guarded, _margin(code)) + "\n")

    def solve(self) -> None:
        """Really meet the goal."""
        if isinstance(self.goal, Feature):
            Work(self.files, self.goal).implement(self.goal.body)
        elif isinstance(self.goal, Crash):
            self.files.apply([self.goal.fix])

    # Tests

    def equal(self, call: Call) -> str:
        return fill(self.style.equal, got=call.expression, wanted=literal(call.text))

    def is_text(self, call: Call) -> str:
        return fill(self.style.holds, condition=fill(self.style.is_text, value=call.expression))

    def evaluate(self, call: Call) -> str:
        return fill(self.style.evaluate, value=call.expression)

    def helper_call(self: "Work[Feature]", function: str = "") -> Call:
        function = function or self.style.library + self.goal.helper
        return Call(f"{function}({self.goal.direct.expression})", self.goal.direct.text)

    def test(self, body: str, *, skipped: bool = False) -> str:
        return fill(self.style.skipped if skipped else self.style.test, name=f"{self.goal.name}_works", body=body)

    def add_test(self, body: str, *, skipped: bool = False, above: str = "", path: str = "") -> None:
        code = "\n\n".join(filter(None, [above, fill(self.style.suite, tests=self.test(body, skipped=skipped))]))
        header = fill(self.style.header, module=self.subject.module, imports=self._imports(code))
        self.files.write(path or self.subject.new_test, f"{header.strip()}\n\n{code}\n")

    def add_inline_test(self, body: str) -> None:
        if self.style.language is not Language.RUST:
            raise CorpusError("only Rust has inline tests")
        self.replace_once("    use super::*;\n", f"    use super::*;\n\n{indent(self.test(body), '    ')}\n")

    def _imports(self, code: str) -> str:
        used = [name for name in self.style.modules if re.search(rf"\b{PurePosixPath(name).name}\.", code)]
        return "\n".join(fill(self.style.import_line, name=name) for name in used)


def _margin(code: str) -> str:
    return code.removesuffix(code.lstrip())
