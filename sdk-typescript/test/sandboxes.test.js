import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { inspect } from "node:util";
import { Client } from "sandgate";
import { client, failure, image, sharedSandbox } from "./setup.js";

const name = randomUUID();
const spec = { image, name, labels: { [name]: "x" }, memLimit: "256m", pidsLimit: 99, cpus: 0.5 };
const sandbox = await sharedSandbox(spec);

test("a state has numbers, dates, lower-case enums and defaults", () => {
  const { status, stopReason, limits, createdAt, adopted, unenforced } = sandbox.state;
  assert.deepEqual([status, stopReason, adopted, unenforced], ["running", undefined, false, []]);
  assert.deepEqual([limits.memoryBytes, limits.pids, limits.cpus], [256 << 20, 99, 0.5]);
  assert.ok(createdAt instanceof Date && createdAt <= new Date());
});

test("a sandbox is found again, and only its creator's handle disposes of it", async () => {
  const listed = await client.list({ labels: spec.labels });
  const found = [...listed, await client.get(sandbox.id), await client.find(name)];
  found.push(await client.getOrCreate(spec));
  assert.deepEqual(
    found.map((each) => [each.id, Symbol.asyncDispose in each]),
    Array(4).fill([sandbox.id, false]),
  );
  assert.equal(await client.find("absent"), undefined);
  const error = await failure(client.getOrCreate({ ...spec, pidsLimit: 98 }), "SPEC_MISMATCH");
  assert.equal(error.metadata.sandbox_id, sandbox.id);
  assert.ok(error.requestId);
});

test("a key gives one sandbox, and disposal destroys it", async () => {
  const options = { idempotencyKey: randomUUID() };
  const made = await client.create({ image }, options);
  assert.equal((await client.create({ image }, options)).id, made.id);
  await made[Symbol.asyncDispose]();
  await failure(made.refresh(), "SANDBOX_NOT_FOUND");
});

test("a wrong field or value is refused by name, and never dropped", async () => {
  for (const [fields, words] of [
    [{ memoryLimit: "1g" }, /memoryLimit/],
    [{ cpus: NaN }, /cpus/],
    [{ memLimit: "lots" }, /mem_limit/],
    [{ allowHosts: "example.org" }, /allow_?hosts/i],
  ]) {
    const error = await failure(client.create({ image, ...fields }), "INVALID_ARGUMENT");
    assert.match(error.message, words);
  }
});

test("a request that is too large is refused, and not taken for a lost link", async () => {
  const env = { LARGE: "x".repeat(8 << 20) };
  await failure(client.create({ image, env }), "LIMIT_EXCEEDED");
});

test("stop, start and extend", async () => {
  assert.equal((await sandbox.stop()).stopReason, "requested");
  await failure(sandbox.exec("true"), "SANDBOX_NOT_RUNNING");
  assert.equal((await sandbox.start()).status, "running");
  const before = Date.now();
  await sandbox.extend(600_000);
  const { expiresAt } = sandbox.state;
  assert.ok(expiresAt > before + 598_000 && expiresAt < Date.now() + 602_000);
});

test("a token has its own rights alone, and is not shown", async () => {
  await sandbox.writeFile("shared", "text");
  const token = await sandbox.delegate({ capabilities: ["files.read"], ttlMs: 60_000 });
  const guest = new Client({ token: `${token}\n` });
  const handle = await guest.get(sandbox.id);
  assert.equal(await handle.readTextFile("shared"), "text");
  await failure(handle.exec("true"), "CAPABILITY_MISSING");
  assert.deepEqual((await guest.call("Access/WhoAmI", {})).capabilities, ["files.read"]);
  assert.ok(!inspect([guest, handle], { depth: null }).includes(token));
  await new Client().revoke(token);
  await failure(handle.readTextFile("shared"), "INVALID_TOKEN");
  assert.throws(() => new Client({ token: "x".repeat(100_000) }), { reason: "INVALID_TOKEN" });
  await failure(new Client({ token: "wrong" }).list(), "INVALID_TOKEN");
  for (const token of ["", null]) {
    assert.throws(() => new Client({ token }), { reason: "INVALID_ARGUMENT" });
  }
});

test("closing lets calls finish", async () => {
  const own = new Client();
  const process = await (await own.get(sandbox.id)).spawn("cat");
  own.close();
  await process.write("on");
  await process.closeStdin();
  assert.equal((await process.wait()).text, "on");
});

test("a service is reached by its name, and its entrypoint's end shows in its logs", async () => {
  const job = { image, command: { argv: ["echo", "done"] }, oneShot: true };
  const parent = await sharedSandbox({ services: { job } });
  const service = await parent.service("job");
  assert.equal(service.state.parentId, parent.id);
  assert.deepEqual(await service.logs(), { text: "done\n", exitCode: 0 });
  await failure(parent.service("constructor"), "INVALID_ARGUMENT");
});

test("forks have the parent's files, and disposal destroys them", async () => {
  await sandbox.writeFile("prepared", "yes");
  const forks = await sandbox.fork(2);
  assert.equal(new Set(forks.map((fork) => fork.id)).size, 2);
  for (const fork of forks) {
    assert.equal(fork.state.forkedFrom, sandbox.id);
    assert.equal((await fork.exec("cat prepared")).text, "yes");
    await fork[Symbol.asyncDispose]();
    await failure(fork.refresh(), "SANDBOX_NOT_FOUND");
  }
  await failure(sandbox.fork(0), "INVALID_ARGUMENT");
});

test("the history comes in pages, from a time on", async () => {
  await sandbox.exec("exit 2");
  const since = new Date(Date.now() + 1);
  await setTimeout(2);
  for (const code of [3, 4, 5]) await sandbox.exec(`exit ${code}`);
  const events = [];
  for await (const event of client.history({ sandbox: name, since, pageSize: 2 })) {
    events.push([event.kind, event.exit.code, event.time >= since]);
  }
  assert.deepEqual(
    events,
    [3, 4, 5].map((code) => ["command", code, true]),
  );
});
