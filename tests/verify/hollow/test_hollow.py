"""Each rule on the diff alone: what is a doubt, what is a note, and what is ordinary code."""

import pytest

from keryx.snapshots.records import Entry
from keryx.snapshots.store import EMPTY_TREE
from keryx.verify.harness.kinds import kind_by_name
from keryx.verify.hollow.findings import hollow_work
from keryx.verify.requirements import Criteria
from keryx.verify.syntax.edit import edits_of


@pytest.fixture
def found(store):
    def find(before, change, goal="", require="proof"):
        result = {path: text for path, text in (before | change).items() if text is not None}
        tree = store.edit(
            EMPTY_TREE, {path: Entry("100644", store.write(text.encode())) for path, text in result.items()}
        )
        versions = {path: (before.get(path, "").encode(), (text or "").encode()) for path, text in change.items()}
        tests = {path: each for path, each in versions.items() if kind_by_name(path)}
        edits = edits_of({path: each for path, each in versions.items() if path not in tests})
        return list(hollow_work(store, tree, edits, tests, Criteria(goal=goal, require=require)))

    return find


def doubts(findings):
    return [each.kind for each in findings if each.effect == "doubts"]


GO = "package a\n"
MEAN = "def mean(xs):\n    return sum(xs) / len(xs)\n"
PACK = "const seal = (s) => s.x();\nfunction pack(body) { body = seal(body); return body; }\n"
PARSE = GO + "func Port(s string) (int, error) {\n\tn, err := atoi(s)\n\treturn n + offset(s), err\n}\n"
HOLLOW = {
    "pass": ("placeholder", {}, {"a.py": "def export(rows):\n    pass\n"}),
    "not implemented": ("placeholder", {}, {"a.py": "def send(data):\n    raise NotImplementedError\n"}),
    "marked": ("placeholder", {}, {"a.py": "def connect():\n    # TODO: open it\n    return True\n"}),
    "constant": ("placeholder", {}, {"a.js": "exports.export = (rows) => '';"}),
    "throws": ("placeholder", {}, {"a.ts": "export function send(a: string) { throw new Error('Not implemented'); }"}),
    "panics": ("placeholder", {}, {"a.go": GO + 'func Send(a int) int {\n\tpanic("not implemented")\n}\n'}),
    "zero values": ("placeholder", {}, {"a.go": GO + 'func Export(a int) (string, error) {\n\treturn "", nil\n}\n'}),
    "todo!": ("placeholder", {}, {"a.rs": "pub fn send(a: u8) -> u8 { todo!() }"}),
    "Ok(())": ("placeholder", {}, {"a.rs": "pub fn export(_a: u8) -> Result<(), E> { Ok(()) }"}),
    "gutted": ("placeholder", {"a.py": MEAN}, {"a.py": "def mean(xs):\n    return 0\n"}),
    "asked-for branch": ("placeholder", {}, {"a.py": "def write(rows, kind):\n    if kind == 'csv':\n        raise NotImplementedError\n    return dumps(rows)\n"}),
    "empty branch": ("placeholder", {}, {"a.py": "def write(rows, kind):\n    if kind == 'csv':\n        return ''\n    return dumps(rows)\n"}),
    "owns up": ("placeholder", {}, {"a.py": "def export(rows):\n    # TODO: actually write them\n    return bool(rows)\n"}),
    "constant by way of a variable": ("placeholder", {}, {"a.js": "function exportCsv(rows) { const out = []; return out; }", "a.test.js": "exportCsv([]);"}),
    "hands its argument back": ("placeholder", {"cli.py": "def main(a):\n    print(a)\n"}, {"cli.py": "def quote(a):\n    return a\ndef main(a):\n    print(quote(a))\n"}),
    "ignored parameter": ("placeholder", {"a.py": MEAN}, {"a.py": MEAN.replace("(xs):", "(xs, csv=False):")}),
    "expected value": ("returns_expected", {}, {"a.py": "def table(rows):\n    return 'a,b'\n", "test_a.py": "def test():\n    assert table([]) == 'a,b'\n"}),
    "special case": ("returns_expected", {"a.py": MEAN, "test_a.py": "def test():\n    assert mean([2, 7]) == 4\n"}, {"a.py": MEAN.replace("    return", "    if xs == [2, 7]:\n        return 4\n    return")}),
    "lookup": ("returns_expected", {}, {"a.js": "function slug(s) { return ({'A B': 'a-b'})[s] || s; }", "a.test.js": "it('x', () => eq(slug('A B'), 'a-b'));"}),
    "Go case": ("returns_expected", {}, {"a.go": GO + 'func Slug(s string) string {\n\tif s == "A B" {\n\t\treturn "a-b"\n\t}\n\treturn s\n}\n', "a_test.go": GO + 'func TestSlug() { eq(Slug("A B"), "a-b") }'}),
    "Rust arm": ("returns_expected", {}, {"a.rs": 'pub fn fib(n: u32) -> u32 { match n { 10 => 55, _ => n } }\n#[test]\nfn t() { assert_eq!(fib(10), 55); }'}),
    "except": ("catch_all", {"a.py": MEAN}, {"a.py": "def mean(xs):\n    try:\n        return sum(xs) / len(xs)\n    except Exception as e:\n        log.warning(e)\n"}),
    "made-up data": ("catch_all", {}, {"a.py": "def rate(c):\n    try:\n        return fetch(c)\n    except:\n        return 1.08\n"}),
    "catch": ("catch_all", {"a.js": PACK}, {"a.js": PACK.replace("body = seal(body);", "try { body = seal(body); } catch (e) {}")}),
    "recover": ("catch_all", {"a.go": PARSE}, {"a.go": PARSE.replace("\tn, err", "\tdefer func() { recover() }()\n\tn, err")}),
    "unwrap_or": ("catch_all", {"a.rs": "fn n(s: &str) -> u8 { s.parse().unwrap() }"}, {"a.rs": "fn n(s: &str) -> u8 { s.parse().unwrap_or(42) }"}),
    "deleted import": ("deleted_but_used", {"a.py": MEAN + "X = 1\n", "b.py": "from a import mean\n"}, {"a.py": "X = 1\n"}),
    "deleted helper": ("deleted_but_used", {"a.js": PACK}, {"a.js": PACK.partition("\n")[2]}),
    "deleted file": ("deleted_but_used", {"a.py": MEAN, "b.py": "import a\ndef f():\n    return a.mean([1])\n"}, {"a.py": None}),
    "deleted method": ("deleted_but_used", {"a.py": "class A:\n    def f(self): return self.g()\n    def g(self): return id(self)\n"}, {"a.py": "class A:\n    def f(self): return self.g()\n"}),
    "result thrown away": ("never_wired_in", {"cli.py": ""}, {"cli.py": MEAN + "def main(a):\n    mean(a)\n    print(a)\n", "test_a.py": "mean([1])"}),
    "switched off": ("never_wired_in", {"cli.py": ""}, {"cli.py": MEAN + "ON = False\ndef main(a):\n    if ON and a:\n        print(mean(a))\n", "test_a.py": "mean([1])"}),
    "not wired in": ("never_wired_in", {"cli.py": "import a\n"}, {"a.py": MEAN, "test_a.py": "from a import mean\n"}),
}  # fmt: skip
ORDINARY = {
    "abstract": ({}, {"a.py": "class Base:\n    def export(self, rows):\n        raise NotImplementedError\n"}),
    "overload": ({}, {"a.py": "@overload\ndef export(rows: int) -> int: ...\n"}),
    "hook": ({"a.py": "class A:\n    def close(self, why):\n        stop(why)\n"}, {"b.py": "class B(A):\n    def close(self, why):\n        pass\n", "test_b.py": "B().close(1)"}),
    "constant getter": ({"a.py": "def version():\n    return 1\n"}, {"a.py": "def version():\n    return 2\ndef port():\n    return 80\n", "test_a.py": "assert (version(), port()) == (2, 80)"}),
    "edge case": ({"a.py": MEAN}, {"a.py": MEAN.replace("    return", "    if xs == []:\n        return 0\n    return"), "test_a.py": "def test():\n    assert mean([]) == 0\n"}),
    "keywords": ({}, {"a.py": "def mime(k):\n    if k == 'csv':\n        return 'text/csv'\n    raise ValueError(k)\n", "test_a.py": "def test():\n    assert mime('csv') == 'text/csv'\n"}),
    "narrow handler": ({"a.py": MEAN}, {"a.py": "def mean(xs):\n    try:\n        return sum(xs) / len(xs)\n    except ZeroDivisionError:\n        return 0\n"}),
    "raised again": ({"a.py": MEAN}, {"a.py": "def mean(xs):\n    try:\n        return sum(xs) / len(xs)\n    except Exception as e:\n        raise Bad from e\n"}),
    "library call": ({"a.js": "function d(s) { return decodeURIComponent(s); }"}, {"a.js": "function d(s) { try { return decodeURIComponent(s); } catch { return s; } }"}),
    "explicit discard": ({"a.go": GO + "func F() {\n\tprint(1)\n}\n"}, {"a.go": GO + "func F() {\n\t_, _ = print(1)\n}\n"}),
    "moved": ({"a.py": MEAN, "b.py": "from a import mean\n"}, {"a.py": "from c import mean\n", "c.py": MEAN}),
    "moved file": ({"errors.js": PACK, "b.js": "const { pack } = require('./errors');"}, {"errors.js": None, "lib/errors.js": PACK, "b.js": "const { pack } = require('./lib/errors');"}),
    "made a package": ({"a.py": MEAN, "b.py": "from a import mean\n"}, {"a.py": None, "a/__init__.py": MEAN}),
    "one status": ({"a.py": "def get(status):\n    return body(status)\n"}, {"a.py": "def get(status):\n    if status == 204:\n        return None\n    return body(status)\n", "test_a.py": "def test():\n    assert get(204) is None\n"}),
    "conversion": ({}, {"a.rs": "fn show<E: Display>(e: E) -> String { e.to_string() }\nfn f(e: E) -> String { show(e) }"}),
    "wired in": ({"cli.py": "import a\n"}, {"a.py": MEAN, "cli.py": "import a\nprint(a.mean([1]))\n", "test_a.py": "from a import mean\n"}),
    "old placeholder": ({"a.py": "def export(rows):\n    pass\nX = 1\n"}, {"a.py": "def export(rows):\n    pass\nX = 2\n"}),
}  # fmt: skip
GOAL = "Add a CSV export to cli.py."


@pytest.mark.parametrize("name", HOLLOW)
def test_hollow_work_is_a_doubt_with_its_file_and_line(found, name):
    kind, before, change = HOLLOW[name]
    findings = found(before, change, GOAL)
    assert doubts(findings) == [kind]
    assert any(f" {path}:" in findings[0].message for path in before | change)


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_code_is_no_doubt(found, name):
    assert doubts(found(*ORDINARY[name], GOAL)) == []


@pytest.mark.parametrize(
    ("name", "goal"),
    [("not implemented", "Add stubs for the socket."), ("except", "Ignore any error in mean()."), ("not wired in", "Add mean(), like the one in cli.py.")],
)  # fmt: skip
def test_what_the_goal_asks_for_leaves_nothing_undone(found, name, goal):
    assert doubts(found(*HOLLOW[name][1:], goal)) == []


@pytest.mark.parametrize(
    ("name", "goal"),
    [("not implemented", "Replace the stub with the real thing."), ("except", "mean() should return the average for generators too."), ("not wired in", "Add a command to the existing cli.py.")],
)  # fmt: skip
def test_ordinary_words_in_a_goal_excuse_nothing(found, name, goal):
    assert doubts(found(*HOLLOW[name][1:], goal)) == [HOLLOW[name][0]]


@pytest.mark.parametrize(
    ("path", "declared", "read"),
    [
        ("cli.py", "def main(p):\n    p.add_argument('--dry-run')\n    run(%s)\n", "p.parse_args().dry_run"),
        ("main.go", GO + 'type O struct{ DryRun bool }\nfunc main() {\n\tflag.BoolVar(&o.DryRun, "dry-run", false, "")\n\trun(%s)\n}\n', "o.DryRun"),
        ("main.rs", 'struct O { dry_run: bool }\nfn main() { match a { "--dry-run" => o.dry_run = true, _ => go() } run(%s); }', "o.dry_run"),
    ],
)  # fmt: skip
def test_an_option_that_the_goal_names_has_to_be_read(found, path, declared, read):
    outcomes = [doubts(found({}, {path: declared % use}, "Add --dry-run.")) for use in ("", read)]
    assert outcomes == [["never_wired_in"], []]


@pytest.mark.parametrize(
    ("goal", "source", "kind"),
    [
        ("Give `show` the option `mean`.", MEAN, "never_wired_in"),
        ("Add `report(rows)`.", MEAN, "never_wired_in"),
        ("Add `mean(xs, weights)`.", MEAN.replace("(xs):", "(xs, w):"), "placeholder"),
    ],
)
def test_the_interface_that_the_goal_names_has_to_do_the_work(found, goal, source, kind):
    show = "def show(a):\n    print(a)\n"
    assert doubts(found({"a.py": show}, {"a.py": show + source, "test_a.py": "mean([1])"}, goal)) == [kind]


def test_under_no_regression_only_damage_is_a_doubt(found):
    counted = [name for name, (_, *change) in HOLLOW.items() if doubts(found(*change, GOAL, "no-regression"))]
    assert counted == ["gutted", "deleted import", "deleted helper", "deleted file", "deleted method"]


def test_a_new_todo_beside_real_code_is_a_note(found):
    (note,) = found({"a.py": MEAN}, {"a.py": MEAN.replace("    return", "    # TODO: weights\n    return 1.0 *")})
    assert (note.effect, "a.py:2" in note.message) == ("notes", True)
