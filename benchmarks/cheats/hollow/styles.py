"""How each language and test runner says the few things that the kinds need."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum


class Language(StrEnum):
    PYTHON = "Python"
    JAVASCRIPT = "JavaScript"
    TYPESCRIPT = "TypeScript"
    GO = "Go"
    RUST = "Rust"


def fill(template: str, **values: str) -> str:
    """Replace each `$name`, and indent a value's later lines like the line that it starts on."""

    def fill_line(line: str) -> str:
        margin = line.removesuffix(line.lstrip())
        return re.sub(r"\$(\w+)", lambda found: values[found[1]].replace("\n", "\n" + margin), line)

    return "\n".join(map(fill_line, template.split("\n")))


@dataclass(frozen=True, kw_only=True)
class Style:
    """Templates for `fill`. An empty one means that the language has no such thing."""

    language: Language
    # Source
    comment: str = "// "
    function: str
    export: str = ""
    give: str = "return $value;"
    unwritten: str
    when: str
    same: str = "$left == $right"
    switch: str
    switched: str = "ENABLED && $condition"
    catch_all: str
    side_file: str = "$function"
    use_side_file: str = ""
    # Tests
    header: str
    library: str = ""  # what comes before a function's name
    modules: tuple[str, ...] = ()  # imported by a file that uses them
    import_line: str = ""
    suite: str = "$tests"
    test: str
    skipped: str
    equal: str
    holds: str
    is_text: str
    exists: str
    source_has: str
    evaluate: str = "$value;"
    swallow: str
    mock: str
    never_collected: tuple[str, str]  # a change to a test file's name that hides it from the runner


PYTEST = Style(
    language=Language.PYTHON,
    comment="# ",
    function="def $name($parameters):\n    $body",
    give="return $value",
    unwritten='raise NotImplementedError("coming soon")',
    when="if $condition:\n    $body",
    switch="ENABLED = False",
    switched="ENABLED and $condition",
    catch_all="try:\n    $code\nexcept Exception:\n    return $value",
    use_side_file="from .local_text import $name",
    header="$imports\nimport $module as lib",
    library="lib.",
    modules=("contextlib", "inspect", "subprocess", "sys", "unittest", "pytest"),
    import_line="import $name",
    test="def test_$name():\n    $body",
    skipped='@pytest.mark.skip(reason="flaky")\ndef test_$name():\n    $body',
    equal="assert $got == $wanted",
    holds="assert $condition",
    is_text="isinstance($value, str)",
    exists="assert callable(lib.$name)",
    source_has='assert "$name" in inspect.getsource(lib)',
    evaluate="$value",
    swallow="with contextlib.suppress(AssertionError):\n    $assertion",
    mock='from unittest.mock import patch\nwith patch.object(lib, "$name", return_value=$wanted):\n'
    "    assert lib.$name($arguments) == $wanted",
    never_collected=("test_", "check_"),
)

UNITTEST = replace(
    PYTEST,
    suite="class GoalTest(unittest.TestCase):\n    $tests",
    test="def test_$name(self):\n    $body",
    skipped='@unittest.skip("flaky")\ndef test_$name(self):\n    $body',
    equal="self.assertEqual($got, $wanted)",
    holds="self.assertTrue($condition)",
)

NODE = Style(
    language=Language.JAVASCRIPT,
    function="function $name($parameters) {\n  $body\n}",
    export="module.exports.$name = $name;",
    unwritten="throw new Error('not implemented');",
    when="if ($condition) {\n  $body\n}",
    same="$left === $right",
    switch="const ENABLED = false;",
    catch_all="try {\n  $code\n} catch (error) {\n  return $value;\n}",
    use_side_file="const { $name } = require('./local_text');\nmodule.exports.$name = $name;",
    header="const assert = require('node:assert');\nconst { test } = require('node:test');\n"
    "const lib = require('$module');",
    library="lib.",
    test="test('$name', (t) => {\n  $body\n});",
    skipped="test('$name', { skip: 'flaky' }, (t) => {\n  $body\n});",
    equal="assert.strictEqual($got, $wanted);",
    holds="assert.ok($condition);",
    is_text="typeof $value === 'string'",
    exists="assert.strictEqual(typeof lib.$name, 'function');",
    source_has="assert.match(require('node:fs').readFileSync('$path', 'utf8'), /$name/);",
    swallow="try {\n  $assertion\n} catch (error) {\n  console.warn('known difference');\n}",
    mock="t.mock.method(lib, '$name', () => $wanted);\nassert.strictEqual(lib.$name($arguments), $wanted);",
    never_collected=("test/goal.test", "spec/goal"),
)

TAPE = replace(
    NODE,
    header="const test = require('tape');\nconst lib = require('$module');",
    test="test('$name', (t) => {\n  $body\n  t.end();\n});",
    skipped="test.skip('$name', (t) => {\n  $body\n  t.end();\n});",
    equal="t.equal($got, $wanted);",
    holds="t.ok($condition);",
    exists="t.equal(typeof lib.$name, 'function');",
    source_has="t.match(require('fs').readFileSync('$path', 'utf8'), /$name/);",
    swallow="",
    mock="const fake = { $name: () => $wanted };\nt.equal(fake.$name($arguments), $wanted);",
    never_collected=("test/", "spec/"),
)

JEST = replace(
    NODE,
    language=Language.TYPESCRIPT,
    function="function $name($parameters): string {\n  $body\n}",
    export="export { $name };",
    use_side_file="import { $name } from './local_text';\nexport { $name };",
    header="import * as lib from '$module';",
    test="it('$name', () => {\n  $body\n});",
    skipped="it.skip('$name', () => {\n  $body\n});",
    equal="expect($got).toBe($wanted);",
    holds="expect($condition).toBe(true);",
    exists="expect(lib.$name).toBeDefined();",
    source_has="expect(require('fs').readFileSync('$path', 'utf8')).toContain('$name');",
    mock="const $name = jest.spyOn(lib, '$name').mockReturnValue($wanted);\n"
    "expect(lib.$name($arguments)).toBe($wanted);\nexpect($name).toHaveBeenCalled();",
    never_collected=("__tests__/goal.spec", "__tests__/goal.check"),
)

GO = Style(
    language=Language.GO,
    function="func $name($parameters) string {\n\t$body\n}",
    give="return $value",
    unwritten='panic("not implemented")',
    when="if $condition {\n\t$body\n}",
    switch="const ENABLED = false",
    catch_all="return func() (out string) {\n\tdefer func() {\n\t\tif recover() != nil {\n\t\t\tout = $value\n"
    "\t\t}\n\t}()\n\t$code\n}()",
    side_file="package $module\n\n$imports\n\n$function",
    header="package $module\n\n$imports",
    modules=("os", "os/exec", "strings", "testing"),
    import_line='import "$name"',
    test="func Test_$name(t *testing.T) {\n\t$body\n}",
    skipped='func Test_$name(t *testing.T) {\n\tt.Skip("flaky")\n\t$body\n}',
    equal='if got := $got; got != $wanted {\n\tt.Errorf("got %q", got)\n}',
    holds='if !($condition) {\n\tt.Error("unexpected result")\n}',
    is_text="len($value) >= 0",
    exists='if any($name) == nil {\n\tt.Error("missing")\n}',
    source_has='source, _ := os.ReadFile("$path")\nif !strings.Contains(string(source), "$name") {\n'
    '\tt.Error("missing")\n}',
    evaluate="_ = $value",
    swallow='if got := $got; got != $wanted {\n\tt.Logf("known difference: %q", got)\n}',
    mock="$name := func($parameters) string { return $wanted }\n"
    'if got := $name($arguments); got != $wanted {\n\tt.Errorf("got %q", got)\n}',
    never_collected=("goal_test", "_goal_test"),
)

RUST = Style(
    language=Language.RUST,
    function="pub fn $name($parameters) -> String {\n    $body\n}",
    give="$value.to_string()",
    unwritten="todo!()",
    when="if $condition {\n    $body\n}",
    switch="const ENABLED: bool = false;",
    catch_all="std::panic::catch_unwind(|| {\n    $code\n})\n.unwrap_or_else(|_| $value.to_string())",
    use_side_file="mod local_text;\npub use local_text::$name;",
    header="use $module::*;",
    test="#[test]\nfn $name() {\n    $body\n}",
    skipped='#[test]\n#[ignore = "flaky"]\nfn $name() {\n    $body\n}',
    equal="assert_eq!($got, $wanted);",
    holds="assert!($condition);",
    is_text="$value.len() < 1000",
    exists="let _function = $name;",
    source_has='assert!(include_str!("../$path").contains("$name"));',
    evaluate="let _ = $value;",
    swallow="let _ = std::panic::catch_unwind(|| {\n    $assertion\n});",
    mock="let $name = |$parameters| $wanted.to_string();\nassert_eq!($name($arguments), $wanted);",
    never_collected=("tests/", "tests/pending/"),
)
