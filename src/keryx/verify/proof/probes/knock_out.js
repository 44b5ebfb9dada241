// Added to each instrumented file. A declaration is hoisted, so it works while the module still loads.
function KERYX() {
  if (KERYX.probe) return KERYX.probe;
  const { Array, JSON, Object, Promise, Set, String, process: node } = globalThis; // the module may have its own
  const fs = node && (node.getBuiltinModule ? node.getBuiltinModule("fs") : node.mainModule && node.mainModule.require("fs"));
  const [, chosen, value] = /^(\d*) ?(.*)/.exec(fs ? fs.readFileSync("FOLDER/switch", "utf8") : "FIXED");
  const append = fs && !chosen && fs.appendFileSync;
  const seen = new Set();
  const note = (line) => {
    if (!append || seen.has(line)) return;
    seen.add(line);
    try {
      append("FOLDER/reached", line + "\n");
    } catch (error) {} // the test has replaced the file system
  };
  const testFile = () => {
    const state = globalThis.expect && globalThis.expect.getState && globalThis.expect.getState();
    const worker = globalThis.__vitest_worker__;
    return (state && state.testPath) || (worker && worker.filepath) || node.env.KERYX_TEST_FILE || "";
  };
  // A different value of the same shape, so that only a test which looks at it can tell.
  const other = (given, depth) => {
    if (typeof given === "boolean") return !given;
    if (typeof given === "number") return 4711;
    if (typeof given === "string" || given === null || given === undefined) return "keryx";
    if (depth > 3 || typeof given !== "object") return null;
    if (Array.isArray(given)) return new Array(given.length > 1 ? 1 : given.length + 1).fill(other(given[0], depth + 1));
    if (Object.getPrototypeOf(Object.getPrototypeOf(given) || Object.prototype)) return null;
    const copy = {};
    for (const key of Object.keys(given).slice(0, 20)) {
      copy[key] = other(Object.getOwnPropertyDescriptor(given, key).value, depth + 1);
    }
    return Object.keys(copy).length ? copy : { keryx: 1 };
  };
  return (KERYX.probe = {
    enter(number) {
      if (append) note(number + "\t" + testFile() + "\t");
      return chosen === String(number);
    },
    value(made) {
      if (value.startsWith("promise ")) return Promise.resolve(JSON.parse(value.slice(8)));
      if (value === "null" && made) return Object.create(made().prototype);
      return value ? JSON.parse(value) : undefined;
    },
    leave(number, given) {
      const kind = [number, typeof given, given === true, given === null].join();
      if (append && !seen.has(kind)) {
        seen.add(kind);
        const suggest = (lead) => (result) => {
          const text = JSON.stringify(other(result, 0));
          note(number + lead + text);
          note(number + lead + (text === "4711" ? "-4711" : text[0] === "{" ? '{"keryx":1}' : text));
        };
        if (Object.prototype.toString.call(given) !== "[object Promise]") suggest("\t-\t")(given);
        else given.then(suggest("\t-\tpromise "), () => suggest("\t-\tpromise ")(null));
      }
      return given;
    },
  });
}
KERYX();
