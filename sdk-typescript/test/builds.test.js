import assert from "node:assert/strict";
import * as fs from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { assertSame, client, failure, image, noise } from "./setup.js";

test("a build has the files that are not ignored, and is cached", async (t) => {
  const folder = await fs.mkdtemp(join(tmpdir(), "sandgate-"));
  t.after(() => fs.rm(folder, { recursive: true }));
  const dockerfile = `FROM ${image}\nCOPY . /copy\nARG CODE=0\nRUN echo ran; exit $CODE`;
  await fs.mkdir(join(folder, "src/empty"), { recursive: true });
  await fs.writeFile(join(folder, "Dockerfile"), dockerfile);
  await fs.writeFile(join(folder, ".dockerignore"), "*\n!src\n**/.env");
  await fs.writeFile(join(folder, "src/.env"), "secret");
  await fs.writeFile(join(folder, "src/large"), noise(1 << 20), { mode: 0o700 });
  await fs.symlink("large", join(folder, "src/link"));

  let log = "";
  const built = await client.build(folder, { timeoutMs: 120_000, onLog: (text) => (log += text) });
  assert.match(log, /Step 4\/4: RUN .*\nran\n/);
  assert.deepEqual(await client.build(folder), { ...built, cached: true });
  const sandbox = await client.create({ image: built.image });
  t.after(() => sandbox.destroy());
  const listed = await sandbox.exec("cd /copy; ls -AF . src");
  assert.equal(listed.text, ".:\nsrc/\n\nsrc:\nempty/\nlarge*\nlink@\n");
  assertSame(await sandbox.readFile("/copy/src/large"), noise(1 << 20));

  const error = await failure(client.build(folder, { buildArgs: { CODE: "3" } }), "BUILD_FAILED");
  assert.equal(error.metadata.exit_code, "3");
});
