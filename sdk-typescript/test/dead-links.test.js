// Links that die. Mock timers stand in for the seconds that finding them takes.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { test } from "node:test";
import tls from "node:tls";
import { Client } from "sandgate";
import { loadConfig } from "../dist/config.js";
import { bytes, eventually, sharedSandbox } from "./setup.js";

const direct = await sharedSandbox();

/** Gives a handle that reaches the controller through a proxy, and the proxy's accepted sockets. */
async function proxied(t) {
  const { host, port, files } = loadConfig();
  const sockets = [];
  const server = createServer((near) => {
    const far = connect(port, host).on("error", () => {});
    sockets.push(near.on("error", () => {}).on("close", () => far.destroy()));
    near.far = far;
    near.pipe(far).pipe(near);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const directory = mkdtempSync(`${tmpdir()}/sandgate-`);
  t.after(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
    rmSync(directory, { recursive: true });
  });
  const [ca, cert, key] = files;
  const endpoint = `127.0.0.1:${server.address().port}`;
  const lines = Object.entries({ endpoint, ca, cert, key }).map(([k, v]) => `${k} = '${v}'`);
  writeFileSync(`${directory}/client.toml`, lines.join("\n"));
  t.mock.timers.enable({ apis: ["setInterval"] });
  return [await new Client({ config: `${directory}/client.toml` }).get(direct.id), sockets];
}

test("a link is replaced if dead, and closed if idle", { timeout: 90_000 }, async (t) => {
  const connections = t.mock.method(tls, "connect");
  syncBuiltinESMExports();
  const [sandbox, sockets] = await proxied(t);
  // The first tick finds new bytes, and the second finds silence and sends a ping.
  async function answerPings(count) {
    const socket = connections.mock.calls.at(-1).result;
    while (count--) {
      const { bytesRead } = socket;
      t.mock.timers.tick(10_000);
      await eventually(() => socket.bytesRead > bytesRead);
    }
    assert.ok(socket.writable);
  }

  const process = await sandbox.spawn("cat");
  await answerPings(7);
  await process.write("a");
  assert.equal(sockets.length, 1);

  sockets[0].unpipe();
  t.mock.timers.tick(25_000);
  await process.write("b");
  await process.closeStdin();
  assert.deepEqual([(await process.wait()).text, sockets.length], ["ab", 2]);

  await answerPings(5);
  t.mock.timers.tick(10_000);
  await eventually(() => sockets[1].closed);
});

test("a bare call with empty ids acts once if its answer is lost", async (t) => {
  const [sandbox, sockets] = await proxied(t);
  const input = await direct.spawn("touch once; exec cat >>once");
  await eventually(async () => (await direct.exec("test -e once")).exitCode === 0);
  const edit = { path: "once", oldText: "c", newText: "cd", requestId: undefined };
  for (const [method, fields, expected] of [
    ["Processes/WriteStdin", { processId: input.id, data: bytes("a") }, "a"],
    ["Processes/Run", { command: "printf bc >>once", processId: undefined }, "abc"],
    ["Files/EditFile", edit, "abcd"],
  ]) {
    sockets.at(-1).far.unpipe();
    const answer = sandbox.call(method, fields);
    await eventually(async () => (await direct.readTextFile("once")) === expected);
    sockets.at(-1).destroy();
    await answer;
    if (fields.data) await Promise.all([input.closeStdin(), input.wait()]);
    assert.equal(await direct.readTextFile("once"), expected);
  }
});
