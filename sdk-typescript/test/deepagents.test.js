// Deep Agents itself is not run: these tests hold the backend to its SandboxBackendProtocolV2.

import assert from "node:assert/strict";
import { test } from "node:test";
import { SandgateBackend } from "sandgate/deepagents";
import { bytes, noise, sharedSandbox } from "./setup.js";

const sandbox = await sharedSandbox({ user: "nobody" });
const backend = new SandgateBackend(sandbox);

test("a command runs under bash, with merged output", async () => {
  assert.equal(backend.id, sandbox.id);
  assert.match(backend.describe(), /under bash.*no network.*150 seconds/s);
  const result = await backend.execute("echo {a,b}; echo c >&2; exit 2");
  assert.deepEqual(result, { output: "a b\nc\n", exitCode: 2, truncated: false });
  assert.equal((await backend.execute("")).exitCode, 0);
});

test("the model reads of a timeout and of output that is left out", async () => {
  const cut = await new SandgateBackend(sandbox, { maxOutputBytes: 100 }).execute("seq 1000");
  assert.deepEqual([cut.exitCode, cut.truncated], [0, true]);
  assert.match(cut.output, /^1\n.*\[.*1000\n/s);
  const late = await new SandgateBackend(sandbox, { commandTimeoutMs: 100 }).execute("sleep 600");
  assert.equal(late.exitCode, 124);
  assert.match(late.output, /\[The command timed out/);
});

test("write, edit, read and delete", async () => {
  const path = "/workspace/notes/a.txt";
  assert.deepEqual(await backend.write(path, "1\n2\n2\n"), { path, filesUpdate: null });
  assert.match((await backend.edit(path, "2", "x")).error, /2/);
  assert.equal((await backend.edit(path, "2", "x", true)).occurrences, 2);
  const lines = { startLine: 2, endLine: 2, nextOffset: 2, totalLines: 3 };
  assert.deepEqual(await backend.read(path, 1, 1), {
    content: "x",
    mimeType: "text/plain",
    ...lines,
  });
  assert.equal((await backend.read(path, 0, 0)).content, "");
  const { data } = await backend.readRaw(path);
  assert.deepEqual([data.content, data.mimeType], ["1\nx\nx\n", "text/plain"]);
  assert.equal(new Date(data.modified_at).toISOString(), data.modified_at);
  assert.match((await backend.read("/notes/a.txt")).error, /did you mean '\/workspace\/notes/);
  assert.equal((await backend.delete("/workspace/notes")).error, undefined);
  assert.ok((await backend.readRaw(path)).error);
  assert.ok((await backend.write("\ud800", "")).error);
});

test("an image is bytes with its type, and an empty file is empty text", async () => {
  await backend.uploadFiles([
    ["a.PNG", noise(99)],
    ["empty", bytes("")],
  ]);
  assert.deepEqual(await backend.read("a.PNG"), { content: noise(99), mimeType: "image/png" });
  assert.deepEqual((await backend.readRaw("a.PNG")).data.content, noise(99));
  assert.deepEqual(await backend.read("empty"), { content: "", mimeType: "text/plain" });
});

test("ls, glob and grep", async () => {
  await backend.write("src/lib/a.py", "needle\nneedle\n");
  const { files } = await backend.ls("/workspace/src");
  assert.deepEqual(
    files.map((f) => [f.path, f.is_dir]),
    [["/workspace/src/lib/", true]],
  );
  const path = "/workspace/src/lib/a.py";
  const found = await backend.glob("**/*.py");
  assert.deepEqual(
    [found.files.map((f) => [f.path, f.size]), found.truncated],
    [[[path, 14]], false],
  );
  const matches = [{ path, line: 1, text: "needle" }];
  assert.deepEqual(await backend.grep("needle", null, "*.py", 1), { matches, truncated: true });
  assert.ok((await backend.ls("/absent")).error);
});

test("each file of a transfer has its own outcome", async () => {
  const paths = ["ok", "/etc/denied", "/tmp", "a\0b"];
  const uploads = await backend.uploadFiles(paths.map((path) => [path, bytes("x")]));
  const errors = [null, "permission_denied", "is_directory", "invalid_path"];
  assert.deepEqual(
    uploads.map(({ error }) => error),
    errors,
  );
  assert.deepEqual(await backend.downloadFiles(["absent", "ok"]), [
    { path: "absent", content: null, error: "file_not_found" },
    { path: "ok", content: bytes("x"), error: null },
  ]);
});

test("a stopped sandbox is a result for the model", async () => {
  await sandbox.stop();
  const { output, exitCode } = await backend.execute("true");
  assert.deepEqual([output.startsWith("Sandbox error: "), exitCode], [true, 1]);
  assert.match((await backend.read("ok")).error, /stopped/);
  await assert.rejects(backend.downloadFiles(["ok"]), { reason: "SANDBOX_NOT_RUNNING" });
});
