// A backend for Deep Agents' JavaScript version, which knows one by its shape.

import { isUtf8 } from "node:buffer";
import { posix } from "node:path";
import type * as api from "./api.js";
import { toText } from "./bytes.js";
import { DISCONNECT_GRACE_MS, toProgram } from "./command.js";
import { SandgateError, type Reason } from "./errors.js";
import type { Sandbox } from "./sandbox.js";

// How long the backend waits for a command's result after the command's timeout.
const ANSWER_TIMEOUT_MS = 7000;
const MAX_TIMER_MS = 2 ** 31 - 1;
const TIMED_OUT = 124;
const FOR_A_MODEL = { annotate: true, preferBash: true, disconnectGraceMs: DISCONNECT_GRACE_MS };
const MIME_TYPES: Record<string, string> = {
  ".png": "image/png",
  ".jpg": "image/jpeg",
  ".jpeg": "image/jpeg",
  ".gif": "image/gif",
  ".webp": "image/webp",
  ".pdf": "application/pdf",
  ".mp3": "audio/mpeg",
  ".wav": "audio/wav",
  ".mp4": "video/mp4",
};

type TransferError = "file_not_found" | "permission_denied" | "is_directory" | "invalid_path";
const TRANSFER_ERRORS: Partial<Record<Reason, TransferError>> = {
  FILE_NOT_FOUND: "file_not_found",
  FILE_PERMISSION_DENIED: "permission_denied",
  IS_DIRECTORY: "is_directory",
  INVALID_ARGUMENT: "invalid_path",
  NOT_A_DIRECTORY: "invalid_path",
  NOT_A_FILE: "invalid_path",
};

export interface BackendOptions {
  /** Then a command is ended. Default: 150,000. */
  commandTimeoutMs?: number;
  /** Longer output loses its middle. Default: 1 MiB. At most 3 MiB. */
  maxOutputBytes?: number;
}

/** Runs an agent's commands and file tools in a sandbox, which it never creates or destroys. */
export class SandgateBackend {
  readonly id: string;
  readonly #sandbox: Sandbox;
  readonly #options: { timeoutMs: number; maxOutputBytes: number };

  constructor(sandbox: Sandbox, options: BackendOptions = {}) {
    const { commandTimeoutMs = 150_000, maxOutputBytes = 1 << 20 } = options;
    this.id = sandbox.id;
    this.#sandbox = sandbox;
    this.#options = { timeoutMs: commandTimeoutMs, maxOutputBytes };
  }

  /** A few sentences on the shell, the user and the limits in force, for a system prompt. */
  describe(): string {
    const seconds = this.#options.timeoutMs / 1000;
    return `${this.#sandbox.state.description} A command is ended after ${seconds} seconds.`;
  }

  async execute(command: string) {
    const waitMs = Math.min(Math.ceil(this.#options.timeoutMs) + ANSWER_TIMEOUT_MS, MAX_TIMER_MS);
    const signal = AbortSignal.timeout(waitMs);
    try {
      const request = { ...toProgram(command), ...this.#options, ...FOR_A_MODEL, signal };
      const { stdout, exit, error } = await this.#sandbox.call("Processes/Run", request);
      if (!exit) return failed(`${error}\n\nOutput so far:\n${toText(stdout)}`);
      const exitCode = exit.timedOut ? TIMED_OUT : exit.code;
      return { output: toText(stdout), exitCode, truncated: exit.truncated };
    } catch (error) {
      if (signal.aborted) return failed("no answer in time. The command may still run.", TIMED_OUT);
      if (error instanceof SandgateError) return failed(error.message);
      throw error;
    }
  }

  ls(path: string) {
    return caught(async () => ({ files: (await this.#sandbox.listDir(path)).map(fileInfo) }));
  }

  read(path: string, offset = 0, limit = 500) {
    return caught(async () => {
      const page = { offset: Math.max(offset, 0), limit: Math.max(limit, 0) };
      const cutNotice = "\n[The page is too long, and was cut here.]";
      const request = { path, ...page, cutNotice, latin1Fallback: true };
      const { text, binary } = await this.#sandbox.call("Files/ReadText", request);
      const { startLine, endLine, nextOffset, totalLines } = text ?? {};
      const lines = startLine ? { startLine, endLine, nextOffset, totalLines } : {};
      return { ...fileContent(path, binary ?? text?.text ?? ""), ...lines };
    });
  }

  readRaw(path: string) {
    return caught(async () => {
      const bytes = await this.#sandbox.readFile(path);
      const time = (await this.#sandbox.stat(path)).modifiedAt!.toISOString();
      const isText = isUtf8(bytes) && !mimeType(path);
      const content = fileContent(path, isText ? toText(bytes) : bytes);
      return { data: { ...content, created_at: time, modified_at: time } };
    });
  }

  write(path: string, content: string) {
    return caught(() => this.#sandbox.writeFile(path, content).then(() => changed(path)));
  }

  edit(path: string, oldText: string, newText: string, replaceAll = false) {
    return caught(async () => {
      const options = { replaceAll, latin1Fallback: true };
      const occurrences = await this.#sandbox.editFile(path, oldText, newText, options);
      return { ...changed(path), occurrences };
    });
  }

  delete(path: string) {
    return caught(() => this.#sandbox.remove(path, { recursive: true }).then(() => changed(path)));
  }

  glob(pattern: string, path?: string) {
    return caught(async () => {
      const { matches, truncation } = await this.#sandbox.glob(pattern, { path });
      return { files: matches.map(fileInfo), truncated: Boolean(truncation) };
    });
  }

  grep(pattern: string, path?: string | null, glob?: string | null, maxCount?: number | null) {
    return caught(async () => {
      const { matches, truncation } = await this.#sandbox.grep(pattern, {
        path: path || this.#sandbox.state.workingDir,
        glob: glob ?? undefined,
        maxCount: maxCount ?? undefined,
      });
      const lines = matches.map(({ cut, ...m }) =>
        cut ? { ...m, text: `${m.text} [line cut]` } : m,
      );
      return { matches: lines, truncated: Boolean(truncation) };
    });
  }

  async uploadFiles(files: [path: string, content: Uint8Array][]) {
    const results = [];
    for (const [path, content] of files) {
      const error = await this.#sandbox.writeFile(path, content).then(() => null, transferError);
      results.push({ path, error });
    }
    return results;
  }

  async downloadFiles(paths: string[]) {
    const results = [];
    for (const path of paths) {
      const got = await this.#sandbox.readFile(path).catch(transferError);
      const [content, error] = typeof got === "string" ? [null, got] : [got, null];
      results.push({ path, content, error });
    }
    return results;
  }
}

/** A tool's failure is a result for the model to read. */
async function caught<T>(tool: () => Promise<T>): Promise<Partial<T> & { error?: string }> {
  try {
    return (await tool()) as Partial<T>;
  } catch (error) {
    if (!(error instanceof SandgateError)) throw error;
    return { error: error.message } as never;
  }
}

/** Deep Agents has no word for a failure that is not the path's, so that is thrown. */
function transferError(error: unknown): TransferError {
  const word = error instanceof SandgateError && TRANSFER_ERRORS[error.reason];
  if (word) return word;
  throw error;
}

function failed(message: string, exitCode = 1) {
  return { output: `Sandbox error: ${message}`, exitCode, truncated: false };
}

function changed(path: string) {
  return { path, filesUpdate: null };
}

function mimeType(path: string): string | undefined {
  return MIME_TYPES[posix.extname(path).toLowerCase()];
}

function fileContent(path: string, content: string | Uint8Array) {
  const binaryType = mimeType(path) ?? "application/octet-stream";
  return { content, mimeType: typeof content === "string" ? "text/plain" : binaryType };
}

function fileInfo({ path, kind, targetKind, size, modifiedAt }: api.FileInfo) {
  const is_dir = (targetKind ?? kind) === "directory";
  return { path: is_dir ? `${path}/` : path, is_dir, size, modified_at: modifiedAt?.toISOString() };
}
