// The calls of a sandbox that handle files. A relative path starts at its working directory.

import { stat } from "node:fs/promises";
import type * as api from "./api.js";
import { Gathered, pieces, toBuffer, toText, type Data } from "./bytes.js";
import type { CallOptions, Request, Response, Target, Unary } from "./connection.js";
import { hasReason } from "./errors.js";
import * as transfers from "./transfers.js";
import type { FileOptions } from "./transfers.js";

const MAX_UNARY_BYTES = 3 << 20;
const MAX_LISTED_ENTRIES = 1_000_000;

/** The fields of a request that are neither ids nor the `Given` arguments, and a signal. */
export type Options<M extends Unary, Given extends string = "path"> = CallOptions &
  Omit<Request<M>, Given | "sandboxId" | "requestId" | "bootId">;

export class SandboxFiles {
  constructor(protected readonly target: Target) {}

  /** Makes any unary call on this sandbox, with its ids filled in and with retries. */
  call<M extends Unary>(method: M, options: Options<M, never>): Promise<Response<M>> {
    const { connection, sandboxId, boot } = this.target;
    const { signal, ...fields } = options;
    return connection.call(method, { ...fields, sandboxId } as Request<M>, { signal, boot });
  }

  /** Reads a file, or `length` bytes from `offset`, into memory. */
  async readFile(path: string, options: Options<"Files/ReadFile"> = {}): Promise<Uint8Array> {
    try {
      const isSmall = !(Number(options.length) > MAX_UNARY_BYTES);
      if (isSmall) return (await this.call("Files/ReadFile", { ...options, path })).data;
    } catch (error) {
      if (!hasReason(error, "FILE_TOO_LARGE")) throw error;
    }
    let content!: Gathered;
    for await (const { header, data, error } of transfers.get(this.target, path, options)) {
      if (error) throw transfers.entryError(error, { path });
      if (header) content = new Gathered();
      content.add(data);
    }
    return content.bytes();
  }

  /** Reads a whole file as UTF-8. */
  async readTextFile(path: string, options: FileOptions = {}): Promise<string> {
    return toText(await this.readFile(path, options));
  }

  /** Replaces a file once all of its content has arrived, and makes its parents. */
  async writeFile(path: string, data: Data, options: FileOptions & { mode?: number } = {}) {
    const bytes = toBuffer(data);
    const entries = () => [{ mode: options.mode, data: pieces(bytes) }];
    if (bytes.length > MAX_UNARY_BYTES) await transfers.put(this.target, path, entries, options);
    else await this.call("Files/WriteFile", { ...options, path, data: bytes });
  }

  /** Streams a local file, or the content of a local directory, with modes and links as links. */
  async upload(local: string, remote: string, options: FileOptions = {}): Promise<void> {
    const info = await stat(local);
    if (!info.isFile() && !info.isDirectory()) {
      throw transfers.fileError("NOT_A_FILE", local, "is neither a file nor a directory");
    }
    const entries = () => transfers.localEntries(Buffer.from(local));
    await transfers.put(this.target, remote, entries, options);
  }

  /** Streams a file to disk. `local` changes only once all has arrived. */
  download(remote: string, local: string, options: FileOptions = {}): Promise<void> {
    return transfers.save(transfers.get(this.target, remote, options), local, "file");
  }

  /** Copies a directory's content. Nothing that the sandbox sends can land outside `local`. */
  downloadDir(remote: string, local: string, options: FileOptions = {}): Promise<void> {
    const parts = transfers.get(this.target, remote, { ...options, recursive: true });
    return transfers.save(parts, local, "directory");
  }

  /** Like Node's `stat`, it describes a link's target, unless `followLinks` is false. */
  async stat(path: string, options: Options<"Files/Stat"> = {}): Promise<api.FileInfo> {
    const followLinks = options.followLinks ?? true;
    return (await this.call("Files/Stat", { ...options, path, followLinks })).info!;
  }

  /** All of a directory's entries, sorted by name. */
  async listDir(path = ".", options: FileOptions = {}): Promise<api.FileInfo[]> {
    const entries: api.FileInfo[] = [];
    let pageToken: Uint8Array = new Uint8Array();
    // Every page but the last has an entry, which bounds the pages too.
    for (let pages = 0; Math.max(pages, entries.length) < MAX_LISTED_ENTRIES; pages++) {
      const page = await this.call("Files/ListDir", { ...options, path, pageToken });
      entries.push(...page.entries);
      pageToken = page.nextPageToken;
      if (!pageToken.length) return entries;
    }
    throw transfers.fileError("LIMIT_EXCEEDED", path, "has too many entries; use `glob`");
  }

  glob(pattern: string, options: Options<"Files/Glob", "pattern"> = {}) {
    return this.call("Files/Glob", { ...options, pattern });
  }

  /** Finds the lines that hold a literal string. */
  grep(pattern: string, options: Options<"Files/Grep", "pattern"> = {}) {
    return this.call("Files/Grep", { ...options, pattern });
  }

  /** Replaces literal text, and gives how often it occurred. */
  async editFile(
    path: string,
    oldText: string,
    newText: string,
    options: Options<"Files/EditFile", "path" | "oldText" | "newText"> = {},
  ): Promise<number> {
    return (await this.call("Files/EditFile", { ...options, path, oldText, newText })).occurrences;
  }

  /** Makes a directory with its missing parents, unless it exists. */
  async makeDir(path: string, options: Options<"Files/MakeDir"> = {}): Promise<void> {
    await this.call("Files/MakeDir", { ...options, path });
  }

  /** Renames atomically, within one filesystem. */
  async move(source: string, target: string, options: FileOptions = {}): Promise<void> {
    await this.call("Files/MovePath", { ...options, source, target });
  }

  async remove(path: string, options: Options<"Files/RemovePath"> = {}): Promise<void> {
    await this.call("Files/RemovePath", { ...options, path });
  }
}
