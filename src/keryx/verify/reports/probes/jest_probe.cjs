// Loaded by every Node that a check starts. It has Jest and Vitest write their JSON report to Keryx too.
const pipe = process.env.KERYX_RESULTS;
const runner = /[\\/](jest|vitest)(\.[cm]?js)?$/.exec(process.argv[1] || "");
const given = (option) => process.argv.some((word) => word.startsWith(option));

if (pipe && runner && !given("--outputFile")) {
  delete process.env.KERYX_RESULTS; // a runner that a test starts is not the check's
  const added =
    runner[1] === "jest"
      ? ["--json", `--outputFile=${pipe}`]
      : [...(given("--reporter") ? [] : ["--reporter=default"]), "--reporter=json", `--outputFile.json=${pipe}`];
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...added);
}
