import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { createReadStream } from "node:fs";
import { PassThrough } from "node:stream";
import { test } from "node:test";
import { assertSame, bytes, eventually, failure, noise, sharedSandbox } from "./setup.js";

const sandbox = await sharedSandbox();

const find = async (command) => (await sandbox.processes()).find((p) => p.command === command);
const wasCancelled = async (command) =>
  (await eventually(async () => (await find(command))?.exit)).cancelled;

test("a result is exact, and a failure is a result", async () => {
  const command = String.raw`printf '\357\273\277\377\r\n'; echo $A $PWD >&2; exit 3`;
  const result = await sandbox.exec(command, { env: { A: "é" }, cwd: "/tmp" });
  assert.deepEqual(result.stdout, Uint8Array.of(0xef, 0xbb, 0xbf, 0xff, 13, 10));
  const copy = { ...result };
  assert.deepEqual([copy.text, copy.stderrText], ["\ufeff\ufffd\r\n", "é /tmp\n"]);
  assert.deepEqual([result.exitCode, result.timedOut], [3, false]);
  assert.equal((await sandbox.exec(["echo", "$A", ""])).text, "$A \n");
  assert.equal((await sandbox.exec("")).exitCode, 0);
});

test("a timeout is in milliseconds", async () => {
  const result = await sandbox.exec("sleep 600", { timeoutMs: 250.5 });
  assert.ok(result.timedOut && result.durationMs >= 250);
  for (const options of [{ timeoutMs: NaN }, { timeout: 5 }]) {
    await failure(sandbox.exec("true", options), "INVALID_ARGUMENT");
  }
});

test("output past its cap has a gap", async () => {
  const events = [];
  for await (const event of sandbox.stream("seq 10000", { maxOutputBytes: 100 }))
    events.push(event);
  const gap = events.find(({ type }) => type === "gap");
  assert.deepEqual([gap.cause, gap.length], ["output_cap", 48_894 - 100]);
  assert.ok(events.at(-1).type === "exit" && events.at(-1).truncated);
});

test("input of every kind arrives whole", async () => {
  const large = noise(3_000_001);
  for (const [stdin, expected] of [
    [undefined, bytes("")],
    ["é", bytes("é")],
    [large.subarray(5, 9), large.slice(5, 9)],
    [large, large],
    [["a", "", bytes("b")], bytes("ab")],
    [new Blob([large]).stream(), large],
  ]) {
    assertSame((await sandbox.exec("cat", { stdin })).stdout, expected);
  }
});

test("a command need not read all of its input", async () => {
  const stdin = createReadStream("/dev/zero");
  assert.deepEqual((await sandbox.exec("head -c 3", { stdin })).stdout, new Uint8Array(3));
  await eventually(() => stdin.destroyed);
});

test("input that fails cancels its command, which never sees an end", async () => {
  async function* stdin() {
    yield "part";
    throw new Error("broken");
  }
  await assert.rejects(sandbox.exec("cat && touch ended", { stdin: stdin() }), /broken/);
  assert.ok(await wasCancelled("cat && touch ended"));
  await failure(sandbox.stat("ended"), "FILE_NOT_FOUND");
  await assert.rejects(sandbox.exec("cat", { stdin: createReadStream("/absent") }), /ENOENT/);
});

test("an abort rejects with its reason, ends the command and frees its input", async () => {
  const [abort, reason, stdin] = [new AbortController(), new Error(), new PassThrough()];
  const running = sandbox.exec("sleep 603", { stdin, signal: abort.signal });
  await eventually(() => find("sleep 603"));
  abort.abort(reason);
  await assert.rejects(running, (error) => error === reason);
  assert.ok(stdin.destroyed && (await wasCancelled("sleep 603")));
  await assert.rejects(sandbox.exec("touch late", { signal: abort.signal }));
  await failure(sandbox.stat("late"), "FILE_NOT_FOUND");
});

test("a loop beside `wait` is refused, and two loops both end", async () => {
  const types = async (process) => {
    const seen = [];
    for await (const { type } of process) seen.push(type);
    return seen;
  };
  const waitedFor = await sandbox.spawn("cat");
  const result = waitedFor.wait();
  await assert.rejects(types(waitedFor), /after the loop/);
  await Promise.all([waitedFor.write("all"), waitedFor.closeStdin()]);
  assert.equal((await result).text, "all");
  const shared = await sandbox.spawn("true");
  assert.deepEqual((await Promise.all([types(shared), types(shared)])).flat(), ["exit"]);
});

test("leaving a stream, disposal, and an abort with no reader each end the command", async () => {
  for await (const _ of sandbox.stream("yes")) break;
  await (await sandbox.spawn("sleep 601"))[Symbol.asyncDispose]();
  const abort = new AbortController();
  await sandbox.spawn("sleep 602", { signal: abort.signal });
  abort.abort();
  for (const command of ["yes", "sleep 601", "sleep 602"]) assert.ok(await wasCancelled(command));
});

test("a dialogue goes on after a break, with writes in order", async () => {
  const process = await sandbox.spawn("echo ready; cat");
  assert.ok(process.pid > 0);
  for await (const event of process) {
    assert.deepEqual(event, { type: "stdout", offset: 0, data: bytes("ready\n") });
    break;
  }
  const writes = [..."abcdefgh"].map((letter) => process.write(letter));
  const [result] = await Promise.all([process.wait(), ...writes, process.closeStdin()]);
  assert.equal(result.text, "abcdefgh");
});

test("signals and a terminal", async () => {
  const terminal = { rows: 5, columns: 6 };
  const process = await sandbox.spawn("read line; stty size; exec sleep 600", { terminal });
  await process.resize({ rows: 7, columns: 8 });
  await process.write("\n");
  let seen = "";
  for await (const { data } of process) if ((seen += Buffer.from(data)).includes("7 8")) break;
  await failure(process.kill("SIGNONE"), "INVALID_ARGUMENT");
  await process.kill("SIGKILL");
  assert.equal((await process.wait()).signal, 9);
});

test("a detached command outlives its handle, and runs on unread", async () => {
  const command = "cat >input; head -c 20000000 /dev/zero; touch written; sleep 600";
  const process = await sandbox.spawn(command, { detach: true, stdin: ["in", "put"] });
  await eventually(async () => (await sandbox.exec("test -e written")).exitCode === 0);
  await process.close();
  assert.equal(await sandbox.readTextFile("input"), "input");
  assert.equal((await find(command)).exit, undefined);
  const attached = await sandbox.attach(process.id, { offset: 19_999_998 });
  await attached.cancel();
  const { stdout, cancelled } = await attached.wait();
  assert.deepEqual([stdout, cancelled], [new Uint8Array(2), true]);
});

test("many commands share one signal, and an unread one holds none of them up", async () => {
  const unread = await sandbox.spawn("yes unread");
  const { signal } = new AbortController();
  const numbers = Array.from({ length: 150 }, (_, number) => `${number}`);
  const results = await Promise.all(numbers.map((n) => sandbox.exec(["printf", n], { signal })));
  assert.deepEqual(
    results.map(({ text }) => text),
    numbers,
  );
  assert.deepEqual(getEventListeners(signal, "abort"), []);
  await unread.close();
});

test("a cell keeps its variables, and gives results and errors", async () => {
  const first = await sandbox.runCode("x = 41; print('é')");
  assert.deepEqual([first.stdout, first.results, first.error], ["é\n", [], undefined]);
  assert.deepEqual((await sandbox.runCode("x + 1")).results, [{ "text/plain": "42" }]);
  const { error, exitCode } = await sandbox.runCode("x", { context: "other" });
  assert.deepEqual([error.name, exitCode], ["NameError", 1]);
  assert.match(error.traceback, /NameError/);
  const picture = "class P:\n  def _repr_png_(self): return b'\\x89PNG'\nP()";
  const [shown] = (await sandbox.runCode(picture)).results;
  assert.deepEqual(shown["image/png"], Uint8Array.of(0x89, 80, 78, 71));
  assert.ok((await sandbox.runCode("while True: pass", { timeoutMs: 300 })).timedOut);
  assert.equal((await sandbox.runCode("print(x)")).stdout, "41\n");
});
