// The driver for the suite of link faults: `node fault-driver.js CONFIG RETRY_SECONDS`.
// Each function of `requests` serves the request of its name in tests/faults/driver.py.

import { createReadStream } from "node:fs";
import { open, writeFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import { Client } from "sandgate";

const [config, retrySeconds] = process.argv.slice(2);
const client = new Client({ config, retryTimeoutMs: retrySeconds * 1000 });
let sandbox, attached, signal;

const requests = {
  create: async (image) => (sandbox = await client.create({ image }, { signal })).id,
  open: async (id) => (sandbox = await client.get(id, { signal })).id,
  destroy: () => sandbox.destroy({ signal }),
  attach: async (id) => (attached = await sandbox.attach(id)).id,
  signal: (number) => attached.kill(Number(number)),
  edit: (path, oldText, newText) => sandbox.editFile(path, oldText, newText, { signal }),
  remove: (path) => sandbox.remove(path, { signal }),
  upload: (local, remote) => sandbox.upload(local, remote, { signal }),
  upload_dir: (local, remote) => sandbox.upload(local, remote, { signal }),
  download: (remote, local) => sandbox.download(remote, local, { signal }),
  download_dir: (remote, local) => sandbox.downloadDir(remote, local, { signal }),

  async run(command, outFile) {
    const result = await sandbox.exec(command, { signal });
    if (result.truncated) throw new Error("a gap in the output");
    await writeFile(outFile, result.stdout);
    return result.exitCode;
  },

  async stream(command, outFile, inFile) {
    const out = await open(outFile, "w");
    try {
      const stdin = createReadStream(inFile);
      for await (const event of sandbox.stream(command, { stdin, signal })) {
        if (event.type === "gap") throw new Error(`a gap in the output: ${event.note}`);
        if (event.type === "stdout") await out.writeFile(event.data);
        if (event.type === "exit") return event.exitCode;
      }
    } finally {
      await out.close();
    }
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [verb, ...args] = line.split("\t");
  const interrupt = new AbortController();
  signal = interrupt.signal;
  process.removeAllListeners("SIGINT").on("SIGINT", () => interrupt.abort());
  try {
    console.log(`ok\t${await requests[verb](...args)}`);
  } catch (error) {
    console.log(error === signal.reason ? "cancelled\t" : `error\t${JSON.stringify(`${error}`)}`);
  }
}
