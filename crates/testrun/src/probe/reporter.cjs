// A reporter for `node --test`. It writes each test as one line, in the shape of Jest's report.
// It opens the pipe itself, since Node 22 fails when it cannot flush a destination to a disk.
const fs = require("node:fs");

module.exports = async function* (events) {
  const report = fs.openSync(`${__dirname}/report`, "a");
  const parents = new Map();
  for await (const { type, data } of events) {
    const file = (data?.file ?? "").replace(/^file:\/\//, "");
    if (type === "test:start") {
      parents.set(file, [...(parents.get(file) ?? []).slice(0, data.nesting), data.name]);
    }
    if (type !== "test:pass" && type !== "test:fail") continue;
    const error = data.details?.error;
    // A file is reported as a test when it has none, or when its process fails.
    const isFile = data.nesting === 0 && /\.[cm]?[jt]sx?$/.test(data.name) && (!file || file.endsWith(data.name));
    const isSuite = data.details?.type === "suite";
    const result = { name: file || data.name, assertionResults: [] };
    if (isFile && !error && isScript(result.name)) {
      result.assertionResults.push({ ancestorTitles: [], title: "(script)", status: "passed", failureMessages: [] });
    } else if (isFile || isSuite) {
      if (error && error.failureType !== "subtestsFailed") result.status = "failed";
    } else {
      const ran = ["testCodeFailure", "subtestsFailed", "uncaughtException", "unhandledRejection"];
      const skipped = data.skip !== undefined || data.todo !== undefined;
      result.assertionResults.push({
        ancestorTitles: (parents.get(file) ?? []).slice(0, data.nesting),
        title: data.name,
        status: skipped ? "skipped" : !error ? "passed" : ran.includes(error.failureType) ? "failed" : "errored",
        location: { line: data.line },
        failureMessages: error ? [String(error.cause?.stack ?? error.message)] : [],
      });
    }
    fs.writeFileSync(report, JSON.stringify({ testResults: [result] }) + "\n");
  }
  yield "";
};

// A file that does without `node:test`, as one for tape does, is one test. Any other that reports none has left early.
function isScript(file) {
  try {
    return !fs.readFileSync(file, "utf8").includes("node:test");
  } catch {
    return false;
  }
}
