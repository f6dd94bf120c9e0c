import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";

import * as stockade from "stockade";

import { project } from "./project.js";

const { Sandbox } = stockade;
const check = "grep -q right answer";

async function open(t, options) {
  project();
  const box = await Sandbox.open(options);
  t.after(() => box.close());
  return box;
}

test("a command is confined to the current folder", async (t) => {
  const box = await open(t);
  writeFileSync("../decoy", "private");
  const done = await box.run("cat; echo $A >made; cat ../decoy", { input: "in", env: { A: "b" } });
  assert.deepEqual([done.status, done.stdout, readFileSync("made", "utf8")], [1, "in", "b\n"]);
  assert.equal((await box.run("kill -TERM $$")).signal, "SIGTERM");
  assert.equal((await box.run("sleep 60", { timeoutMs: 100 })).limit, "timeout");
  assert.deepEqual((await box.run(["printf", "a\\377"], { encoding: "buffer", keep: 1 })).stdout, Buffer.of(255));
  assert.equal((await box.close()).report.network, "none");
  await assert.rejects(box.run("true"), stockade.ClosedError);
});

test("errors have the codes and fixes of the command line", async (t) => {
  const box = await open(t);
  await assert.rejects(box.run(["no-such-program"]), { name: "CommandNotFoundError", exitCode: 127, code: "ENOENT" });
  await assert.rejects(box.run("exit 3", { check: true }), { name: "CommandFailedError", exitCode: 3 });
  await assert.rejects(box.run("true", { timeout: 1 }), /timeoutMs/);
  await assert.rejects(box.run("true", { cdw: "/" }), stockade.UsageError);
  await assert.rejects(Sandbox.open({ timeout: NaN }), stockade.UsageError);
  await assert.rejects(Sandbox.open({ on_permission: () => false }), { name: "UsageError", message: /onPermission/ });
  const fixes = [{ setting: "allowHost", value: null }];
  await assert.rejects(Sandbox.open({ allowHost: "not a host" }), { name: "UsageError", exitCode: 2, fixes, message: /`allowHost`/ });
});

test("files are those that commands see", async (t) => {
  const box = await open(t, { hide: "*.key" });
  const content = randomBytes(1 << 20);
  for (const top of ["inside", "/tmp/inside"]) {
    await box.writeFile(`${top}/file`, content);
    await box.rename(`${top}/file`, `${top}/moved`);
    assert.deepEqual(await box.readdir(top), ["moved"]);
    assert.ok(content.equals(await box.readFile(`${top}/moved`)));
    assert.ok((await box.stat(top)).isDirectory());
    await assert.rejects(box.mkdir(top), { code: "EEXIST" });
    await box.unlink(`${top}/moved`);
    await box.rmdir(top);
    assert.equal(await box.exists(top), false);
  }
  await assert.rejects(box.writeFile("a.key", ""), { name: "FileError", code: "EACCES" });
  await box.patch({ "a.ts": "one", "b.ts": "two" });
  assert.deepEqual(await box.glob("*.ts"), ["a.ts", "b.ts"]);
  assert.deepEqual(await box.search("tw."), [{ path: "b.ts", line: 1, text: "two" }]);
});

test("a process is a set of streams", async (t) => {
  const box = await open(t);
  const [cat, content] = [await box.spawn(["cat"]), randomBytes(3 << 20)];
  Readable.from([content]).pipe(cat.stdin);
  assert.ok(content.equals(await buffer(cat.stdout)));
  assert.equal((await cat.exited).status, 0);
});

test("a signal ends a command, and leaves its sandbox", async (t) => {
  const box = await open(t);
  const [controller, reason] = [new AbortController(), new Error("mine")];
  const { signal } = controller;
  const run = box.run("exec flock held sh -c 'touch started; sleep 1000'", { signal });
  const flood = await box.spawn(["yes"], { signal });
  await once(flood.stdout, "readable");
  await box.run("until [ -e started ]; do sleep 0.01; done");
  controller.abort(reason);
  await assert.rejects(run, reason);
  assert.equal((await flood.exited).signal, "SIGKILL");
  await box.run("flock -w 30 held true", { check: true });
  await assert.rejects(box.run("touch late", { signal }), reason);
  await assert.rejects(Sandbox.open({ signal }), reason);
  assert.equal(await box.exists("late"), false);
});

test("only `true` allows a call", async (t) => {
  const answers = { "echo yes": true, "touch no": "no" };
  const box = await open(t, { onPermission: async ({ command }) => answers[command] });
  assert.equal((await box.run("echo yes")).stdout, "yes\n");
  await assert.rejects(box.run("touch no"), stockade.RefusedError);
  assert.deepEqual(readdirSync("."), []);
});

test("a task is retried, checked, applied and verified", async () => {
  const [tree, texts, steps] = [project(), ["wrong", "right"], []];
  const work = await stockade.stage("Answer", { check, attempts: 2, onEvent: ({ kind }) => steps.push(kind) });
  const outcome = await work.turn((box) => box.writeFile("answer", texts.shift()));
  assert.deepEqual([outcome.passed, readdirSync("."), steps.includes("retry")], [true, [], true]);
  assert.match((await work.diff()).text, /\+right/);
  await work.apply();
  await work.close();
  assert.ok((await stockade.verify(outcome.receipt, { key: outcome.publicKey, tree, requireCheck: check })).passed);
  assert.ok(!(await stockade.verify(outcome.receipt, { key: outcome.publicKey, requireCheck: "true" })).passed);
});

test("work is merged with edits that were made meanwhile", async () => {
  project();
  const work = await stockade.stage("Answer", { check });
  await work.turn((box) => box.patch({ answer: "right", part: "" }));
  await work.close();
  await assert.rejects(stockade.branch({ name: "fix" }), /repository/);
  assert.equal((await stockade.apply({ path: "part" })).checked, false);
  writeFileSync("mine", "");
  assert.equal((await stockade.merge()).outcome, "passed");
  assert.deepEqual(readdirSync("."), ["answer", "mine", "part"]);
});

test("an aborted turn is inconclusive, and is applied only by name", async () => {
  project();
  const [work, controller] = [await stockade.stage("Answer", { check }), new AbortController()];
  const loop = async (box) => {
    await box.writeFile("answer", "right");
    controller.abort();
    await box.run("sleep 1000");
  };
  await assert.rejects(work.turn(loop, { signal: controller.signal }), { name: "AbortError" });
  await assert.rejects(work.apply(), stockade.RefusedError);
  await work.close();
  assert.equal((await stockade.listStaged())[0].status, "inconclusive");
  await assert.rejects(stockade.apply(), /`unpassed`/);
  await stockade.apply({ id: work.id, unpassed: true, reviewed: (await stockade.diff()).digest });
  assert.equal(readFileSync("answer", "utf8"), "right");
});

test("an open sandbox does not keep Node from exiting", () => {
  project();
  const program = `const { Sandbox } = await import("${import.meta.resolve("stockade")}");
    console.log((await (await Sandbox.open()).run("echo ran")).stdout)`;
  assert.equal(execFileSync(process.execPath, ["--input-type=module", "-e", program], { timeout: 60_000 }).toString(), "ran\n\n");
});

test("an option of node:fs is refused, and never dropped", async (t) => {
  const box = await open(t);
  await box.writeFile("file", "one", "utf8");
  for (const option of [{ flag: "a" }, { mode: 0o755 }, "hex"]) await assert.rejects(box.writeFile("file", "two", option), stockade.UsageError);
  await assert.rejects(box.readdir(".", { withFileTypes: true }), /withFileTypes/);
  assert.equal(readFileSync("file", "utf8"), "one");
});

test("a process that has ended is freed, and its output can still be read", async (t) => {
  const child = await (await open(t)).spawn("echo out; echo err >&2");
  await child.exited;
  while (child.stderr.readableLength === 0) await new Promise((resolve) => setTimeout(resolve, 10));
  assert.deepEqual([String(await buffer(child.stdout)), String(await buffer(child.stderr))], ["out\n", "err\n"]);
});

test("onHost answers for a host that no rule settles", async (t) => {
  const server = createServer((_, response) => response.end("hello")).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  const { port } = server.address();
  const asked = [];
  const onHost = async (question) => asked.push(question) && (question.private ? "run" : "yes");
  const box = await open(t, { onHost, denyHost: "never.test" });
  const get = async (host) => (await box.run(["curl", "-s", "--noproxy", "", `http://${host}/`])).stdout;
  assert.deepEqual([await get(`127.0.0.1:${port}`), await get(`127.0.0.1:${port}`)], ["hello", "hello"]);
  assert.match(await get("other.test"), /no rule lists it/);
  assert.match(await get("never.test"), /deny-host/);
  assert.deepEqual(asked, [
    { host: "127.0.0.1", port, private: true, name: null },
    { host: "other.test", port: 80, private: false, name: null },
  ]);
});
