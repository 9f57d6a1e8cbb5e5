// Files and trees of any size. A local path is a Buffer, since a name need not be UTF-8.

import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import * as fs from "node:fs/promises";
import { dirname, sep } from "node:path";
import type * as api from "./api.js";
import { PIECE_BYTES, toBuffer, toText } from "./bytes.js";
import type { Input } from "./codec.js";
import type { CallOptions, Request, Target } from "./connection.js";
import { SandgateError } from "./errors.js";

const MAX_FAILURES = 10_000;
// Never set-user-id or set-group-id, which would lend the sandbox this user's rights.
const PERMISSIONS = 0o777;

export interface FileOptions extends CallOptions {
  /** Default: the sandbox's user. Any other needs the profile `dev`. */
  user?: string;
}

type Entry = Input<api.EntryHeader> & { data?: Iterable<Uint8Array> | AsyncIterable<Uint8Array> };

/** Writes the entries at `path`. Each attempt sends them all. */
export async function put(
  { connection, sandboxId }: Target,
  path: string,
  entries: () => Iterable<Entry> | AsyncIterable<Entry>,
  { user, signal }: FileOptions,
): Promise<void> {
  let names: Input<api.EntryHeader>[] = [];
  async function* requests(): AsyncGenerator<Request<"Files/PutFiles">> {
    const sent: typeof names = (names = []);
    yield { sandboxId, user };
    for await (const { data = [], ...header } of entries()) {
      sent.push(header);
      for await (const part of partsOf({ ...header, path }, data)) yield { parts: [part] };
    }
  }
  const { failures } = await connection.call("Files/PutFiles", requests, { signal });
  throwFailures(failures.map(({ index, error }) => entryError(error!, { ...names[index], path })));
}

/** One part is held back, so that a small file is one message. */
export async function* partsOf(header: Input<api.EntryHeader>, data: NonNullable<Entry["data"]>) {
  let part: Input<api.EntryPart> = { header };
  for await (const piece of data) {
    if (part.data) yield part;
    part = part.data ? { data: piece } : { ...part, data: piece };
  }
  yield { ...part, last: true };
}

/** A local file, or a directory with all below it. Pipes, sockets and devices are left out. */
export async function* localEntries(path: Buffer, relativePath?: Buffer): AsyncGenerator<Entry> {
  const info = await (relativePath ? fs.lstat(path) : fs.stat(path));
  const entry = { relativePath, mode: info.mode & PERMISSIONS };
  if (info.isFile())
    yield { ...entry, data: createReadStream(path, { highWaterMark: PIECE_BYTES }) };
  if (info.isSymbolicLink()) {
    yield { relativePath, kind: "symlink", linkTarget: await fs.readlink(path, "buffer") };
  }
  if (!info.isDirectory()) return;
  yield { ...entry, kind: "directory" };
  for (const name of await fs.readdir(path, "buffer")) {
    yield* localEntries(join(path, name), relativePath ? join(relativePath, name) : name);
  }
}

/** The parts of what is at `path`. After a lost connection they begin again. */
export async function* get(
  { connection, sandboxId }: Target,
  path: string,
  { signal, ...fields }: Request<"Files/GetFiles"> & CallOptions,
): AsyncGenerator<api.EntryPart> {
  const request = { ...fields, sandboxId, paths: [path] };
  for await (const { parts } of connection.stream("Files/GetFiles", request, { signal }))
    yield* parts;
}

/** Writes a file or a directory to `local`: never outside it, and never half a file. */
export async function save(parts: AsyncIterable<api.EntryPart>, local: string, kind: api.FileKind) {
  const directories = new Set<string>();
  let failures: SandgateError[] = [];
  let header!: api.EntryHeader, staged: StagedEntry | undefined;
  try {
    for await (const part of parts) {
      if (part.header) {
        header = part.header;
        if (!header.relativePath.length) {
          failures = []; // An attempt begins.
          const reason = kind === "directory" ? "NOT_A_DIRECTORY" : "NOT_A_FILE";
          if (!part.error && header.kind !== kind)
            throw fileError(reason, header.path, `is not a ${kind}`);
        }
        await staged?.discard();
        staged = part.error ? undefined : await begin(header, local, directories);
      }
      await staged?.file?.writeFile(part.data);
      if (part.error) failures.push(entryError(part.error, header));
      else if (part.last) await staged?.commit();
      if (failures.length >= MAX_FAILURES) break;
    }
  } finally {
    await staged?.discard();
  }
  throwFailures(failures);
}

/**
 * An entry goes only into one of the `directories` that this transfer has named and found to be no
 * link. A directory is never replaced, so no link, old or new, can lead elsewhere.
 */
async function begin(header: api.EntryHeader, local: string, directories: Set<string>) {
  // Latin-1 has one character for each byte.
  const name = toBuffer(header.relativePath).toString("latin1");
  const [, parent = "", base = ""] = /^(?:(.+)\/)?(.*)$/s.exec(name)!;
  if (name && (/^\.{0,2}$/.test(base) || base.includes(sep) || !directories.has(parent))) {
    throw fileError("GUEST_PROTOCOL", name, "is not a safe name");
  }
  const below = (name: string) => join(Buffer.from(local), Buffer.from(name, "latin1"));
  const path = name ? below(name) : Buffer.from(local);
  if (!name) await fs.mkdir(dirname(local), { recursive: true });
  // The caller chose `local`, which may be a link to a directory, as /tmp is on macOS.
  const describe = !name && header.kind === "directory" ? fs.stat : fs.lstat;
  const existing = await describe(path).catch(() => undefined);
  if (header.kind === "directory") {
    // A file or a link in its place fails here.
    if (!existing?.isDirectory()) await fs.mkdir(path, (header.mode! & PERMISSIONS) | 0o700);
    directories.add(name);
    return undefined;
  }
  if (existing && !existing.isFile() && !existing.isSymbolicLink()) {
    throw fileError("NOT_A_FILE", path.toString(), "is not a file, so it is not replaced");
  }
  return stage(header, name ? below(parent) : Buffer.from(dirname(local)), path);
}

type StagedEntry = Awaited<ReturnType<typeof stage>>;

/** A file or a link under a fresh name in `directory`, which replaces `path` once it is whole. */
async function stage(header: api.EntryHeader, directory: Buffer, path: Buffer) {
  const draft = join(directory, Buffer.from(`.sandgate-${randomUUID()}`));
  const file = header.kind === "symlink" ? undefined : await fs.open(draft, "wx", 0o600);
  if (!file) await fs.symlink(toBuffer(header.linkTarget), draft);
  return {
    file,
    async commit() {
      await file?.chmod(header.mode! & PERMISSIONS);
      await file?.close();
      await fs.rename(draft, path);
    },
    async discard() {
      await file?.close();
      await fs.rm(draft, { force: true });
    },
  };
}

export function entryError({ reason, message }: api.FileError, header: Input<api.EntryHeader>) {
  const below = header.relativePath?.length ? `/${toText(header.relativePath)}` : "";
  return new SandgateError(reason ?? "FILE_IO", message, { path: header.path + below });
}

export function fileError(reason: api.ErrorReason, path: string, problem: string): SandgateError {
  return new SandgateError(reason, `${JSON.stringify(path)} ${problem}`, { path });
}

function throwFailures(failures: SandgateError[]): void {
  const [first] = failures;
  if (!first) return;
  const message =
    first.message + (failures.length > 1 ? ` (${failures.length} entries failed)` : "");
  throw Object.assign(new SandgateError(first.reason, message, first.metadata), { failures });
}

export function join(directory: Uint8Array, name: Uint8Array): Buffer {
  return Buffer.concat([directory, Buffer.from("/"), name]);
}
