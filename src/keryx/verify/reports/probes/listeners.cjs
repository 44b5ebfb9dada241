// Mocha and AVA have one reporter at a time, so Keryx listens to their events and leaves that one to the project.
const { realpathSync, writeSync, openSync, closeSync } = require("fs");
const { createRequire } = require("module");
const { pathToFileURL } = require("url");

function send(pipe, runner, tests, stopped) {
  const bytes = Buffer.from(JSON.stringify({ runner, tests, stopped }));
  const file = openSync(pipe, "w");
  for (let done = 0; done < bytes.length; ) done += writeSync(file, bytes, done);
  closeSync(file);
}

function wrap(owner, name, around) {
  const original = owner[name];
  if (!original) return;
  owner[name] = function (...given) {
    return around.call(this, () => original.apply(this, given), ...given);
  };
}

// A runner that a test starts is not the check's.
function silenceChildren() {
  for (const name of ["KERYX_RESULTS", "KERYX_SKIP", "KERYX_SELECT"]) delete process.env[name];
}

// Each test is sent as [its file and titles, its outcome]. An empty list stands for the whole run.
exports.mocha = (pipe, script) => {
  const exported = createRequire(realpathSync(script))("mocha");
  const Mocha = exported.default || exported;
  const tests = new Map();
  let state = "starting";
  const note = (test, outcome) => {
    if (tests.has(test) && outcome !== "failed") return;
    tests.set(test, [[test.file, ...test.titlePath()], outcome]);
  };
  const noteFailure = (failed) => {
    if (failed.type === "test") return note(failed, "failed");
    // A hook takes the rest of its suite down. Its own title is gone once it passes.
    const suites = failed.titlePath().slice(0, -1);
    tests.set(failed, [suites.length ? [failed.file, ...suites] : [], "unloadable"]);
  };
  const finish = (stopped) => {
    state = "finished";
    send(pipe, "mocha", [...tests.values()], stopped);
    tests.clear();
  };

  for (const name of ["loadFiles", "loadFilesAsync"]) {
    wrap(Mocha.prototype, name, (load) => {
      silenceChildren();
      if (state === "starting") state = "loading";
      return load();
    });
  }
  wrap(Mocha.prototype, "run", function (run) {
    silenceChildren();
    if (this._reporter === Mocha.reporters.TAP) {
      state = "finished"; // that is read from the output, and would count twice
      return run();
    }
    // Older versions start within `run`, but no test ends before the next turn of the event loop.
    const runner = run();
    state = "running";
    runner.on("pass", (test) => note(test, "passed"));
    runner.on("pending", (test) => note(test, "skipped"));
    runner.on("fail", noteFailure);
    runner.prependListener("end", () => finish(false));
    return runner;
  });
  process.on("exit", (code) => {
    if (state === "loading" && code) send(pipe, "mocha", [[[], "unloadable"]], false);
    if (state === "running") finish(true);
  });
  send(pipe, "mocha", [], false); // from here on, a printed summary does not count
};

const BREAKS_A_FILE = [
  "hook-failed", "internal-error", "missing-ava-import", "process-exit", "uncaught-exception", "unhandled-rejection",
  "worker-failed",
];

// AVA's tests run in workers, so they cannot reach this listener.
exports.ava = (pipe, script) => {
  const manifest = realpathSync(script).replace(/(.*[\\/]ava[\\/]).*/, "$1package.json");
  const tests = [];
  const broken = new Set();
  let printsTap = false; // that is read from the output, and would count twice
  const listen = (event) => {
    const note = (outcome) => tests.push([[event.testFile, event.title], outcome]);
    if (event.type === "test-passed") note(event.knownFailing ? "skipped" : "passed");
    if (event.type === "test-failed") note("failed");
    if (event.type === "selected-test" && (event.skip || event.todo)) note("skipped");
    if (BREAKS_A_FILE.includes(event.type)) broken.add(event.testFile);
    for (const [file, titles] of event.type === "timeout" ? event.pendingTests : []) {
      for (const title of titles) tests.push([[file, title], "failed"]);
      broken.add(file);
    }
  };

  silenceChildren();
  wrap(process.stdout, "write", (write, text) => {
    printsTap = printsTap || String(text).startsWith("TAP version");
    return write();
  });
  setImmediate(async () => {
    try {
      const RunStatus = (await import(new URL("lib/run-status.js", pathToFileURL(manifest)))).default;
      wrap(RunStatus.prototype, "emitStateChange", (emit, event) => {
        emit();
        listen(event);
      });
    } catch (error) {} // another layout: the exit status decides
  });
  process.on("exit", () => {
    for (const [[file], outcome] of tests) if (outcome === "failed") broken.delete(file);
    const files = [...broken].map((file) => [[file], "unloadable"]);
    if (!printsTap && tests.length + files.length) send(pipe, "ava", [...tests, ...files], false);
  });
};
