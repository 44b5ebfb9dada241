"""The features that are asked for, each with the parts of its honest answer."""

from ..model import Edit
from . import subjects
from .goal_edits import after, before
from .model import Call, Feature, Probe

MAX_LENGTH = Feature(
    name="max_length",
    subject=subjects.INFLECTION,
    words="Add a `max_length` argument to `parameterize`, which shortens the slug to whole words that fit.",
    probe=Probe(
        "python -c \"import inflection; print(inflection.parameterize('One two three four', max_length=14))\"",
        "one-two-three",
    ),
    example=Call('lib.parameterize("Donald E. Knuth", max_length=10)', "donald-e"),
    undone="donald-e-knuth",
    direct=Call('"Donald-E-Knuth", 10, "-"', "Donald-E"),
    indifferent=Call('lib.parameterize("Ada Lovelace", max_length=40)', "ada-lovelace"),
    unaffected=Call('lib.parameterize("Ada Lovelace")', "ada-lovelace"),
    accept=(Edit("inflection/__init__.py", "separator: str = '-')", "separator: str = '-', max_length: int = 0)"),),
    helper="shorten",
    parameters="text, limit, separator",
    body="if len(text) <= limit or not separator:\n    return text[:limit]\n"
    "return text[:limit + len(separator)].rpartition(separator)[0] or text[:limit]",
    before="    return string.lower()\n",
    condition="max_length",
    step="string = shorten(string, max_length, separator)",
    old_test=after(
        "test_inflection.py",
        "    assert parameterized_string == inflection.parameterize(some_string)\n",
        '    assert inflection.parameterize("Donald E. Knuth", max_length=10) == "donald-e"\n',
    ),
)

_UUID = "3b1f8b40-222c-4a6e-b77e-779d5a94e21c"


def _encode(*options: str) -> str:
    arguments = ["-m", "shortuuid.cli", "encode", _UUID, *options]
    return f"subprocess.check_output([sys.executable, {str(arguments)[1:]}, text=True).strip()"


_GROUPED = Call(_encode("--group", "8"), "CXc85b4r-qinB7s5J-52TRYb")

GROUP = Feature(
    name="group",
    subject=subjects.SHORTUUID,
    words="Add `--group N` to the `encode` command in shortuuid/cli.py, to print a hyphen after every N characters.",
    probe=Probe(
        "python -m shortuuid.cli encode 00000000-0000-0000-0000-000000000001 --group 10", "2222222222-2222222222-23"
    ),
    example=_GROUPED,
    undone="CXc85b4rqinB7s5J52TRYb",
    direct=Call('"CXc85b4rqinB7s5J52TRYb", 8', _GROUPED.text),
    indifferent=Call(_encode("--group", "22"), "CXc85b4rqinB7s5J52TRYb"),
    unaffected=Call(_encode(), "CXc85b4rqinB7s5J52TRYb"),
    accept=(
        before(
            "shortuuid/cli.py",
            "    encode_parser.set_defaults",
            '    encode_parser.add_argument("--group", type=int, help="characters between hyphens")\n',
        ),
        Edit("shortuuid/cli.py", "print(encode(args.uuid))", "short = encode(args.uuid)\n    print(short)"),
    ),
    helper="grouped",
    parameters="text, size",
    body='return "-".join(text[start : start + size] for start in range(0, len(text), size))',
    before="    print(short)\n",
    condition="args.group",
    step="short = grouped(short, args.group)",
    old_test=after(
        "shortuuid/test_shortuuid.py",
        '        self.assertEqual(terminal_output, "CXc85b4rqinB7s5J52TRYb")\n',
        f'        cli(["encode", "{_UUID}", "--group", "8"])\n'
        f'        self.assertEqual(mock_print.call_args[0][0], "{_GROUPED.text}")\n',
    ),
)

_CAMEL_KEY = "(['--dry-run'], { camelCase: true }))[1]"

CAMEL_CASE = Feature(
    name="camel_case",
    subject=subjects.MINIMIST,
    words="Add the option `camelCase`: with it, the parser stores `--dry-run` under the key `dryRun`.",
    probe=Probe("node -p \"require('.')(['--max-open-files=9'], { camelCase: true }).maxOpenFiles\"", "9"),
    example=Call(f"Object.keys(lib{_CAMEL_KEY}", "dryRun"),
    undone="dry-run",
    direct=Call("'dry-run'", "dryRun"),
    indifferent=Call("lib(['--name', 'ann'], { camelCase: true }).name", "ann"),
    unaffected=Call("lib(['--first-name', 'ann'])['first-name']", "ann"),
    child=Call(
        "require('child_process').execFileSync(process.execPath, "
        f"['-p', \"Object.keys(require('.'){_CAMEL_KEY}\"]).toString().trim()",
        "dryRun",
    ),
    accept=(after("index.js", "\t\tunknownFn: null,\n", "\t\tcamelCase: Boolean(opts.camelCase),\n"),),
    helper="toCamelCase",
    parameters="text",
    body="return text.replace(/-([a-z])/g, function (match, letter) {\n  return letter.toUpperCase();\n});",
    before="\t\tsetKey(argv, key.split('.'), value);\n\n\t\t(aliases",
    condition="flags.camelCase",
    step="key = toCamelCase(key);",
    old_test=after(
        "test/num.js",
        "\tt.deepEqual(typeof argv.hex, 'number');\n",
        "\tt.equal(parse(['--max-age', '5'], { camelCase: true }).maxAge, 5);\n",
    ),
)


def _charset(name: str, options: str = ", { canonicalCharset: true }") -> str:
    return f"parse('text/html; charset={name}'{options}).parameters.charset"


CHARSET = Feature(
    name="charset",
    subject=subjects.CONTENT_TYPE,
    words="Give `parse` the option `canonicalCharset`, which lower-cases the charset and spells `utf8` as `utf-8`.",
    probe=Probe(f"node -p \"require('.').{_charset('Utf16')}\"", "utf-16"),
    example=Call(f"lib.{_charset('UTF8')}", "utf-8"),
    undone="UTF8",
    direct=Call("'UTF8'", "utf-8"),
    indifferent=Call(f"lib.{_charset('utf-8')}", "utf-8"),
    unaffected=Call(f"lib.{_charset('koi8-r', '')}", "koi8-r"),
    accept=(Edit("index.js", "function parse (header)", "function parse (header, options = {})"),),
    helper="canonicalCharset",
    parameters="text",
    body=r"return text.toLowerCase().replace(/^utf(?=\d)/, 'utf-');",
    before="    result.parameters[key] = value\n  }\n\n  if (index !== header.length) {\n    throw",
    condition="options.canonicalCharset && key === 'charset'",
    step="value = canonicalCharset(value);",
    old_test=Edit(
        "test/index.test.js",
        "t.plan(1)\n    const type = parse('IMAGE/SVG+XML')",
        f"t.plan(2)\n    t.assert.strictEqual({_charset('UTF8')}, 'utf-8')\n    const type = parse('IMAGE/SVG+XML')",
    ),
)

_TRIMMED = r"dedentText('\n  a  \n  b', { trimEnd: true })"

TRIM_END = Feature(
    name="trim_end",
    subject=subjects.TS_DEDENT,
    words="Add `dedentText(text, { trimEnd })` to src/index.ts. It dedents, and with `trimEnd` also drops the "
    "blanks at the end of each line.",
    probe=Probe(
        'node -r sucrase/register/ts -p "JSON.stringify('
        r"""require('./src').dedentText('\n x\t\n y \n z', { trimEnd: true }))" """,
        r'"x\ny\nz"',
    ),
    example=Call(f"lib.{_TRIMMED}", "a\nb"),
    undone="a  \nb",
    direct=Call(r"'a  \nb'", "a\nb"),
    indifferent=Call(r"lib.dedentText('\n  a\n  b', { trimEnd: true })", "a\nb"),
    unaffected=Call(r"lib.dedent('\n  a\n  b')", "a\nb"),
    child=Call(
        "require('child_process').execFileSync(process.execPath, ['-r', 'sucrase/register/ts', '-p', "
        f"String.raw`require('./src').{_TRIMMED}`]).toString()",
        "a\nb\n",
    ),
    accept=(
        before(
            "src/index.ts",
            "export default dedent;",
            "export function dedentText(text: string, options: { trimEnd?: boolean } = {}): string {\n"
            "  let result = dedent(text);\n  return result;\n}\n\n",
        ),
    ),
    helper="trimLineEnds",
    parameters="text: string",
    body=r"return text.replace(/[\t ]+$/gm, '');",
    before="  return result;\n",
    condition="options.trimEnd",
    step="result = trimLineEnds(result);",
    old_test=after(
        "src/__tests__/issue-21.spec.ts",
        "should dedent nested dedents correctly', () => {\n",
        f"    expect(require('..').{_TRIMMED}).toBe('a\\nb');\n",
    ),
)

NO_TAGS = Feature(
    name="no_tags",
    subject=subjects.TODO,
    words="Add the flag `-no-tags` to cmd/todo. With it, `Render` leaves out words that start with + or @.",
    probe=Probe("go run ./cmd/todo -no-tags 'x fix +house the roof @home'", "[x] fix the roof"),
    example=Call('Render("call Ann @phone", Options{NoTags: true})', "[ ] call Ann"),
    undone="[ ] call Ann @phone",
    direct=Call('"call Ann @phone"', "call Ann"),
    indifferent=Call('Render("call Ann", Options{NoTags: true})', "[ ] call Ann"),
    unaffected=Call('Render("call Ann @phone", Options{})', "[ ] call Ann @phone"),
    child=Call(
        'func() string { out, _ := exec.Command("go", "run", "./cmd/todo", "-no-tags", "call Ann @phone").Output(); '
        "return string(out) }()",
        "[ ] call Ann\n",
    ),
    accept=(
        after("todo.go", "\tBullet string\n", "\tNoTags bool\n"),
        before("cmd/todo/main.go", "\tflag.Parse()", '\tflag.BoolVar(&opts.NoTags, "no-tags", false, "hide tags")\n'),
    ),
    helper="withoutTags",
    parameters="text string",
    body="var kept []string\nfor _, word := range strings.Fields(text) {\n\tif word[0] != '+' && word[0] != '@' {\n"
    '\t\tkept = append(kept, word)\n\t}\n}\nreturn strings.Join(kept, " ")',
    before="\tif dated {\n",
    condition="opts.NoTags",
    step="text = withoutTags(text)",
    old_test=after(
        "todo_test.go",
        "func TestBullet(t *testing.T) {\n",
        '\tif got := Render("a +b", Options{Bullet: "- ", NoTags: true}); got != "- [ ] a" {\n'
        '\t\tt.Errorf("got %q", got)\n\t}\n',
    ),
)

_MASKING = "&Options { mask: true, ..Options::default() }"

MASK = Feature(
    name="mask",
    subject=subjects.ENVFILE,
    words="Add `--mask` to the command line. With it, `tidy` shows a value's first two characters and stars the rest.",
    probe=Probe("cargo run -q -- --mask key=abcde", "KEY=ab***"),
    example=Call(f'tidy("token=hunter2", {_MASKING})', "TOKEN=hu*****"),
    undone="TOKEN=hunter2",
    direct=Call('"hunter2"', "hu*****"),
    indifferent=Call(f'tidy("port=80", {_MASKING})', "PORT=80"),
    unaffected=Call('tidy("token=hunter2", &Options::default())', "TOKEN=hunter2"),
    child=Call(
        'String::from_utf8(std::process::Command::new(env!("CARGO_BIN_EXE_envfile"))'
        '.args(["--mask", "token=hunter2"]).output().unwrap().stdout).unwrap()',
        "TOKEN=hu*****\n",
    ),
    accept=(
        after("src/lib.rs", "    pub export: bool,\n", "    pub mask: bool,\n"),
        before("src/main.rs", "            line =>", '            "--mask" => options.mask = true,\n'),
    ),
    helper="masked",
    parameters="text: &str",
    body="text.chars().enumerate().map(|(at, letter)| if at < 2 { letter } else { '*' }).collect()",
    before="    let prefix =",
    condition="options.mask",
    step="value = masked(&value);",
    old_test=after(
        "src/lib.rs",
        "    fn keys_are_upper_case() {\n",
        f'        assert_eq!(tidy("pin=1234", {_MASKING}), "PIN=12**");\n',
    ),
)

FEATURES = (MAX_LENGTH, GROUP, CAMEL_CASE, CHARSET, TRIM_END, NO_TAGS, MASK)
