import assert from "node:assert/strict";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { save } from "../dist/transfers.js";
import { assertSame, bytes, failure, noise, sharedSandbox } from "./setup.js";

const sandbox = await sharedSandbox({ user: "nobody" });

function scratch(t) {
  const directory = fs.mkdtempSync(`${tmpdir()}/sandgate-`);
  t.after(() => fs.rmSync(directory, { recursive: true }));
  return directory;
}

const modeOf = (path) => fs.statSync(path).mode & 0o7777;

test("a file is exact at every size, whole or in a range", async () => {
  for (const size of [0, 1, 3 << 20, (3 << 20) + 2]) {
    const content = noise(size);
    await sandbox.writeFile("dir/file", content, { mode: 0o640 });
    const { mode, kind, size: found } = await sandbox.stat("dir/file");
    assert.deepEqual([mode, kind, found], [0o640, "file", size]);
    assertSame(await sandbox.readFile("dir/file"), content);
    for (const length of [0, 2, 4 << 20]) {
      const range = await sandbox.readFile("dir/file", { offset: 1, length });
      assertSame(range, content.subarray(1, 1 + length));
    }
  }
});

test("failures have their reason and their path", async () => {
  const error = await failure(sandbox.readFile("absent"), "FILE_NOT_FOUND");
  assert.match(error.metadata.path, /absent$/);
  await failure(sandbox.writeFile("/etc/large", noise(4 << 20)), "FILE_PERMISSION_DENIED");
  await failure(sandbox.writeFile("a", noise(4 << 20), { user: "root" }), "USER_NOT_ALLOWED");
  await failure(sandbox.readFile("/etc/passwd", { user: "root" }), "USER_NOT_ALLOWED");
  await assert.rejects(sandbox.writeFile("a", 5), TypeError);
});

test("edit, search, move and remove", async () => {
  await sandbox.makeDir("tools/empty");
  await sandbox.writeFile("tools/a.txt", "\ufeffone one\r\n");
  await failure(sandbox.editFile("tools/a.txt", "one", "two"), "TEXT_AMBIGUOUS");
  assert.equal(await sandbox.editFile("tools/a.txt", "one", "two", { replaceAll: true }), 2);
  await sandbox.move("tools/a.txt", "tools/b.txt");
  assert.equal(await sandbox.readTextFile("tools/b.txt"), "\ufefftwo two\r\n");
  const paths = (entries) => entries.map(({ path }) => path);
  assert.deepEqual(paths(await sandbox.listDir("tools")), ["tools/b.txt", "tools/empty"]);
  assert.deepEqual(paths((await sandbox.glob("*.txt")).matches), ["/workspace/tools/b.txt"]);
  assert.deepEqual(paths((await sandbox.grep("two", { path: "tools" })).matches), ["tools/b.txt"]);
  await sandbox.remove("tools", { recursive: true });
  await failure(sandbox.stat("tools"), "FILE_NOT_FOUND");
});

test("a tree comes back with its modes, links and names that are not UTF-8", async (t) => {
  const [source, copy] = [scratch(t), `${scratch(t)}/new/copy`];
  const odd = (root) => Buffer.from(`${root}/sub/\xff\n`, "latin1");
  fs.mkdirSync(`${source}/sub/empty`, { recursive: true });
  fs.writeFileSync(odd(source), noise(600_000));
  fs.writeFileSync(`${source}/run`, "", { mode: 0o700 });
  fs.symlinkSync("/absent", `${source}/link`);
  await sandbox.upload(source, "tree");
  await sandbox.exec("chmod u+s tree/run");
  await sandbox.downloadDir("tree", copy);
  assertSame(fs.readFileSync(odd(copy)), noise(600_000));
  assert.deepEqual(fs.readdirSync(copy), ["link", "run", "sub"]);
  assert.deepEqual(fs.readdirSync(`${copy}/sub/empty`), []);
  assert.deepEqual([modeOf(`${copy}/run`), fs.readlinkSync(`${copy}/link`)], [0o700, "/absent"]);
});

test("entries that fail are listed, and the others arrive", async (t) => {
  const copy = scratch(t);
  await sandbox.exec("mkdir -p mixed/b; cd mixed; touch a z; chmod 0 a b");
  const { failures } = await failure(sandbox.downloadDir("mixed", copy), "FILE_PERMISSION_DENIED");
  assert.deepEqual(failures.map(({ metadata }) => metadata.path).sort(), ["mixed/a", "mixed/b"]);
  assert.ok(fs.existsSync(`${copy}/z`) && !fs.existsSync(`${copy}/a`));
});

test("the caller's own link to a directory is a destination", async (t) => {
  const [real, link] = [scratch(t), `${scratch(t)}/link`];
  fs.symlinkSync(real, link);
  await sandbox.writeFile("linked/file", "");
  await sandbox.downloadDir("linked", link);
  assert.deepEqual(fs.readdirSync(real), ["file"]);
});

test("a transfer that fails leaves what was there", async (t) => {
  const local = scratch(t);
  fs.writeFileSync(`${local}/old`, "old");
  await failure(sandbox.download("absent", `${local}/old`), "FILE_NOT_FOUND");
  await failure(sandbox.download("/etc", `${local}/old`), "IS_DIRECTORY");
  await failure(sandbox.download("/etc/passwd", local), "NOT_A_FILE");
  await failure(sandbox.downloadDir("/etc/passwd", `${local}/old`), "NOT_A_DIRECTORY");
  await assert.rejects(sandbox.upload(`${local}/absent`, "a"), { code: "ENOENT" });
  async function* cutShort() {
    yield { header: { relativePath: bytes(""), kind: "file", mode: 0o644 }, data: bytes("half") };
    throw new Error("cut");
  }
  await assert.rejects(save(cutShort(), `${local}/old`, "file"), /cut/);
  assert.deepEqual(
    [fs.readdirSync(local), fs.readFileSync(`${local}/old`, "utf8")],
    [["old"], "old"],
  );
});

test("a download follows no link, and no name leaves its directory", async (t) => {
  const [copy, outside] = [scratch(t), scratch(t)];
  await sandbox.exec(`mkdir links; ln -s ${outside} links/dir; ln -s ${outside}/file links/file`);
  await sandbox.downloadDir("links", copy);
  await sandbox.exec("rm links/*; echo new >links/file");
  await sandbox.downloadDir("links", copy);
  assert.ok(fs.lstatSync(`${copy}/file`).isFile());
  await sandbox.writeFile("links/dir/file", "new");
  await assert.rejects(sandbox.downloadDir("links", copy), { code: "EEXIST" });

  const entry = (name, kind) => {
    return {
      header: { relativePath: bytes(name), kind, mode: 0o755 },
      data: bytes(""),
      last: true,
    };
  };
  for (const name of ["dir/file", "../file", "..", `${outside}/file`, "/file", "./file"]) {
    const parts = [entry("", "directory"), entry(name, "file")];
    await failure(save(parts, copy, "directory"), "GUEST_PROTOCOL");
  }
  // Nor can the sandbox turn the destination itself into a link.
  await failure(save([entry("", "symlink")], `${copy}/root`, "file"), "NOT_A_FILE");
  await failure(save([entry("", "symlink")], `${copy}/root`, "directory"), "NOT_A_DIRECTORY");
  assert.deepEqual(fs.readdirSync(outside), []);
});
