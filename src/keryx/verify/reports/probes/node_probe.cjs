// Loaded by every Node that a check starts. It has Jest, Vitest, Mocha and AVA report to Keryx too, and in a
// trial it skips linters and the test files that are not selected.
const pipe = process.env.KERYX_RESULTS;
const script = process.argv[1] || "";
const runner = /[\\/](jest|vitest)(\.[cm]?js)?$/.exec(script);
// The runner's program, by its link or by its file. Mocha starts the last of its own to pass on options for Node.
const isMocha = /[\\/](_mocha|mocha(\.c?js)?|mocha[\\/]lib[\\/]cli[\\/]cli\.c?js)$/.test(script);
const isAva = /[\\/]ava([\\/](entrypoints[\\/])?cli\.m?js)?$/.test(script);
const given = (option) => process.argv.some((word) => word.startsWith(option));
const files = JSON.parse(process.env.KERYX_SELECT || "{}").files || [];

// The knock-outs read their switch with this, which Node has from 20.16 and 22.3 on.
if (process.env.KERYX_TRIAL && !process.getBuiltinModule) process.getBuiltinModule = require;

if (process.env.KERYX_SKIP) {
  const program = /node_modules\/\.bin\/([\w-]+)$/.exec(script);
  if (program && process.env.KERYX_SKIP.split(" ").includes(program[1])) process.exit(0);
  if (runner || process.env.NODE_TEST_CONTEXT) {
    delete process.env.KERYX_SKIP; // a program that a test starts must run as it is
    delete process.env.KERYX_SELECT;
  }
  if (process.env.NODE_TEST_CONTEXT) {
    if (files.length && !files.some((file) => `/${script}`.endsWith(`/${file}`))) process.exit(0);
    process.env.KERYX_TEST_FILE = script;
  }
}

if (pipe && runner && !given("--outputFile")) {
  delete process.env.KERYX_RESULTS; // a runner that a test starts is not the check's
  const added =
    runner[1] === "jest"
      ? ["--json", `--outputFile=${pipe}`]
      : [...(given("--reporter") ? [] : ["--reporter=default"]), "--reporter=json", `--outputFile.json=${pipe}`];
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...added, ...files);
}

if (pipe && (isMocha || isAva) && require("worker_threads").isMainThread && !given("--version") && !given("--help")) {
  try {
    require("./listeners.cjs")[isMocha ? "mocha" : "ava"](pipe, script);
  } catch (error) {} // another program of that name
}
