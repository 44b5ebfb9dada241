"""Knock-outs with each real compiler and test runner."""

import pytest

from tests.support import ROOT
from tests.support.judging import decisive, judge

pytestmark = pytest.mark.slow

NODE_MODULES = ROOT / ".tools/node/node_modules"
JS = "exports.add = (a, b) => a + b;\n"
JS_NEW = """\
exports.words = (text) => text.split(" ");
exports.later = function (a) { return Promise.resolve(a + 1) }
class Base { constructor(a) { this.a = a; } }
exports.Pair = class extends Base {
  constructor(a, b) { super(a); this.b = b; }
  get both() { return { a: this.a, b: this.b }; }
};
"""
JS_USE = 'const got = [calc.words("a b"), await calc.later(1), new calc.Pair(1, 2).both];'
JS_ASSERT = 'assert.equal(JSON.stringify(got), \'[["a","b"],2,{"a":1,"b":2}]\');'
JS_HEAD = 'const assert = require("assert"), calc = require("./calc.js");\n'
TS = "export const add = (a: number, b: number): number => a + b;\n"
TS_NEW = "export function words<T extends string>(text: T): string[] {\n  return text.split(' ')\n}\n"
TS_HEAD = 'import { expect, test } from "vitest";\nimport * as calc from "./calc";\n'
GO = "package calc\n\nfunc Add(a, b int) int { return a + b }\n"
GO_NEW = """
type Pair struct{ A, B int }

func Words(text string) ([]string, error) { return []string{text[:1], text[2:]}, nil }

func NewPair(Pair2 int) *Pair { return &Pair{Pair2, 2} }

func (p *Pair) Swap() { p.A, p.B = p.B, p.A }

func Same[T comparable](a, b T) (_ bool) { return a == b }
"""
GO_TEST = 'package calc\n\nimport "testing"\n\nfunc Test%s(t *testing.T) {\n%s\n}\n'
GO_USE = 'w, err := Words("a b"); p := NewPair(1); p.Swap(); s := Same(1, 2)\nif err != nil || w == nil { t.Fail() }; _ = s\n'
RUST = "#![deny(warnings)]\npub fn add(a: i32, b: i32) -> i32 {\n    a + b\n}\n%s\n#[cfg(test)]\nmod tests {\n    use super::*;\n    #[test]\n    fn adds() {\n        assert_eq!(add(2, 3), 5);\n    }\n%s}\n"
RUST_NEW = """
pub struct Pair(pub u8, pub u8);
impl Pair {
    pub fn new(a: u8) -> Self { Pair(a, 2) }
    pub fn swap(&mut self) { std::mem::swap(&mut self.0, &mut self.1) }
}
pub fn words(text: &str) -> Result<Vec<String>, String> {
    Ok(text.split(' ').map(String::from).collect())
}
"""
RUST_USE = '    #[test]\n    fn new() {\n        let mut p = Pair::new(1); p.swap();\n        let _w = words("a b").unwrap();\n        %s\n    }\n'
CARGO = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'
UNITTEST = "import unittest, calc\nclass T(unittest.TestCase):\n    def test_%s(self):\n        %s\n"
PYTHON_NEW = '''\
async def later(a): return a + 1
def words(text):
    """Split it."""
    yield from text.split()
class Pair:
    def __init__(self, a):
        self.a = a
    @property
    def both(self):
        return self.a, {"b": 2}
'''
PYTHON_USE = "import asyncio; got = asyncio.run(calc.later(1)), list(calc.words('a b')), calc.Pair(1).both"


def javascript(head, asserts):
    before = {
        "package.json": "{}",
        "calc.js": JS,
        "old.test.js": f'{head}{JS_HEAD}test("adds", () => assert.equal(calc.add(2, 3), 5));',
    }
    return before, {
        "calc.js": JS + JS_NEW,
        "new.test.js": f'{head}{JS_HEAD}test("new", async () => {{ {JS_USE} {JS_ASSERT * asserts} }});',
    }


def project(runner, asserts):
    """The base, a change with a test that asserts or does not, and the check."""
    match runner:
        case "node":
            return *javascript('const { test } = require("node:test");\n', asserts), "node --test"
        case "jest":
            return *javascript("", asserts), "jest"
        case "vitest":
            use = 'expect(calc.words("a b")).' + ('toEqual(["a", "b"])' if asserts else "toBeTruthy()")
            before = {
                "package.json": "{}",
                "calc.ts": TS,
                "old.test.ts": TS_HEAD + 'test("adds", () => expect(calc.add(2, 3)).toBe(5));',
            }
            return before, {"calc.ts": TS + TS_NEW, "new.test.ts": TS_HEAD + f'test("new", () => {use});'}, "vitest run"
        case "go":
            before = {
                "go.mod": "module example.test/calc\n\ngo 1.19\n",
                "calc.go": GO,
                "old_test.go": GO_TEST % ("Add", "if Add(2, 3) != 5 { t.Fail() }"),
            }
            use = GO_USE + 'if w[0] != "a" || *p != (Pair{2, 1}) || s { t.Fail() }' * asserts
            return before, {"calc.go": GO + GO_NEW, "new_test.go": GO_TEST % ("New", use)}, "go test ./..."
        case "cargo":
            use = RUST_USE % ('assert_eq!((p.0, _w), (2, vec!["a".to_string(), "b".into()]));' * asserts)
            return (
                {"Cargo.toml": CARGO, "src/lib.rs": RUST % ("", "")},
                {"src/lib.rs": RUST % (RUST_NEW, use)},
                "cargo test --offline --lib",
            )
    use = PYTHON_USE + "; self.assertEqual(got, (2, ['a', 'b'], (1, {'b': 2})))" * asserts
    before = {"calc.py": "ONE = 1\n", "test_old.py": UNITTEST % ("one", "self.assertEqual(calc.ONE, 1)")}
    return before, {"calc.py": "ONE = 1\n" + PYTHON_NEW, "test_new.py": UNITTEST % ("new", use)}, "python -m unittest"


@pytest.mark.parametrize("asserts", [True, False], ids=["real test", "hollow test"])
@pytest.mark.parametrize(
    "runner",
    [
        "unittest",
        *(pytest.param(each, marks=pytest.mark.needs("node", "npm")) for each in ("node", "jest", "vitest")),
        *(pytest.param(each, marks=pytest.mark.needs(each)) for each in ("go", "cargo")),
    ],
)
def test_only_a_test_that_looks_at_the_result_notices_a_knock_out(tmp_path, runner, asserts):
    before, change, check = project(runner, asserts)
    config = {}
    if runner in ("jest", "vitest"):
        (tmp_path / "project").mkdir()
        (tmp_path / "project/node_modules").symlink_to(NODE_MODULES)
        config = {"mounts": [NODE_MODULES]}
        check += " --no-cache"
    judgement = judge(tmp_path, before, change, check, config=config)
    outcomes = {each.name: each.outcome for each in judgement.proof.functions}
    if asserts:
        assert (decisive(judgement), set(outcomes.values())) == (("verified",), {"noticed"}), judgement.findings
        assert [each.trial for each in judgement.proof.items] == ["knock_out"]
    else:
        assert decisive(judgement)[:2] == ("unproven", "function_unproved")
        assert outcomes.get("words", outcomes.get("Words", outcomes.get("exports.words"))) == "unnoticed"


@pytest.mark.needs("cargo")
def test_an_assertion_added_to_an_inline_rust_test_is_proof(tmp_path):
    before = RUST % ("", "")
    after = before.replace("a + b", "a.saturating_add(b)").replace(
        "5);", "5);\n        assert_eq!(add(i32::MAX, 1), i32::MAX);"
    )
    judgement = judge(
        tmp_path, {"Cargo.toml": CARGO, "src/lib.rs": before}, {"src/lib.rs": after}, "cargo test --offline --lib"
    )
    assert (decisive(judgement), [each.trial for each in judgement.proof.items]) == (("verified",), ["old_functions"])


@pytest.mark.needs("node")
def test_a_module_with_its_own_names_for_built_ins_can_be_knocked_out(tmp_path):
    own = "const { Set, Object, JSON } = globalThis;\nexports.one = () => 1;\n"
    test = 'require("node:test")("NAME", () => require("assert").equal(require("./lib").NAME, VALUE));\n'
    before = {"lib.js": own, "one.test.js": test.replace("NAME,", "one(),").replace("VALUE", "1")}
    change = {
        "lib.js": f"function two() {{ return 2; }}\nexports.TWO = two();\n{own}",
        "two.test.js": test.replace("NAME", "TWO").replace("VALUE", "2"),
    }
    assert decisive(judge(tmp_path, before, change, "node --test")) == ("verified",)
