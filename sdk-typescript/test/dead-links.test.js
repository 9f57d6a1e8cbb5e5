// Links that die with no event. Mock timers stand in for the seconds that finding them takes.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import tls from "node:tls";
import { Client } from "sandgate";
import { loadConfig } from "../dist/config.js";
import { sharedSandbox } from "./setup.js";

const { id } = await sharedSandbox();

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
  return [await new Client({ config: `${directory}/client.toml` }).get(id), sockets];
}

test("a link is replaced if dead, and closed if idle", { timeout: 90_000 }, async (t) => {
  const connections = t.mock.method(tls, "connect");
  syncBuiltinESMExports();
  const [sandbox, sockets] = await proxied(t);
  const process = await sandbox.spawn("cat");
  for (let ping = 0; ping < 4; ping++) {
    t.mock.timers.tick(10_000);
    await process.write("a");
  }
  assert.equal(sockets.length, 1);

  // A reset that Node has missed. It gets there only by a race, in a few of a hundred under load.
  await sleep(100);
  const socket = connections.mock.calls[0].result;
  socket._handle.readStop();
  sockets[0].resetAndDestroy();
  await sleep(100);
  t.mock.timers.tick(1000);
  assert.ok(socket.destroyed);
  await process.write("b");

  // Silence.
  sockets[1].unpipe();
  t.mock.timers.tick(30_000);
  await process.closeStdin();
  assert.deepEqual([(await process.wait()).text, sockets.length], ["aaaab", 3]);

  // An idle connection answers its pings, and is closed all the same.
  for (let ping = 0; ping < 5; ping++) {
    const answered = once(sockets[2].far, "data");
    t.mock.timers.tick(10_000);
    await answered.then(() => sleep(50));
  }
  assert.ok(!sockets[2].closed);
  t.mock.timers.tick(10_000);
  await new Promise((resolve) => sockets[2].on("close", resolve));
});
