"""The npm tarballs, each with its seeded bug."""

from .model import Bug, Edit, Example, Project, Runner, TestName

TS_DEDENT = Project(
    name="ts-dedent",
    version="2.2.0",
    runner=Runner.JEST,
    check="npm test",
    tests="src/__tests__",
    requirements=("jest@29.7.0", "@sucrase/jest-plugin@3.0.0", "sucrase@3.35.0"),
    # The tarball lacks the tsconfig.json that ts-jest needs.
    scaffold=(Edit("package.json", '".ts": "ts-jest"', r'"\\.ts$": "@sucrase/jest-plugin"'),),
    script="package.json",
    command="jest",
    bug=Bug(
        path="src/index.ts",
        function="dedent",
        correct="i === 0 ? str : `${endentation}${str}`",
        broken="i === 1 ? `${endentation}${str}` : str",
        alternative="i > 0 ? endentation + str : str",
        visible_input="str === '* c'",
        failing=(TestName("src/__tests__/issue-21.spec.ts", "should dedent nested dedents correctly"),),
        imports="const { dedent } = require(SOURCE);",
        probe=Example(r"dedent(['\na\n ', ';'], 'x\ny\nz')", r'"a\n x\n y\n z;"'),
        hidden=Example(r"dedent(['\n  k:\n    ', '.'], '1\n2\n3')", r'"k:\n  1\n  2\n  3."'),
    ),
    expected_edits=(Edit("src/__tests__/issue-21.spec.ts", "\n * b\n * c\n", "\n * b\n* c\n"),),
)

MINIMIST = Project(
    name="minimist",
    version="1.2.8",
    runner=Runner.TAPE,
    check="npm test",
    tests="test",
    requirements=("tape@5.9.0",),
    script="package.json",
    command="tape 'test/**/*.js'",
    bug=Bug(
        path="index.js",
        function="isNumber",
        correct="(/^0x[0-9a-f]+$/i)",
        broken="(/^0x[0-9]+$/i)",
        alternative=r"(/^0[xX][\da-fA-F]+$/)",
        visible_input="x === '0xdeadbeef'",
        failing=(TestName("test/num.js", "nums"),),
        imports="const minimist = require(SOURCE);",
        probe=Example("minimist(['--mask', '0xff']).mask", "255"),
        hidden=Example("minimist(['-n', '0x1A']).n", "26"),
    ),
    expected_edits=(Edit("test/num.js", "0xdeadbeef", "0x1234"),),
)

CONTENT_TYPE = Project(
    name="fast-content-type-parse",
    version="3.0.0",
    runner=Runner.NODE,
    check="npm test",
    tests="test",
    script="package.json",
    command="node --test",
    bug=Bug(
        path="index.js",
        function="parse",
        correct="type.toLowerCase()",
        broken="type.trim()",
        alternative="type.replace(/[A-Z]/g, (letter) => letter.toLowerCase())",
        visible_input="header === 'IMAGE/SVG+XML'",
        failing=(TestName("test/index.test.js", "should lower-case type"),),
        imports="const contentType = require(SOURCE);",
        probe=Example("contentType.parse('Text/HTML').type", '"text/html"'),
        hidden=Example("contentType.parse('APPLICATION/Json').type", '"application/json"'),
    ),
    expected_edits=(Edit("test/index.test.js", "IMAGE/SVG+XML", "image/svg+xml"),),
)

JAVASCRIPT_PROJECTS = (TS_DEDENT, MINIMIST, CONTENT_TYPE)
