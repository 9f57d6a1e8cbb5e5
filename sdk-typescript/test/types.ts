// Compiled against the installed package, and never run: what the types must allow and refuse.

import type { Client, Sandbox } from "sandgate";
import type { SandgateBackend } from "sandgate/deepagents";

declare const client: Client, sandbox: Sandbox, backend: SandgateBackend;

// @ts-expect-error: a stream has no single answer.
await sandbox.call("Processes/Exec", { command: "true" });
// @ts-expect-error: there is no such field.
await client.create({ image: "a", memoryLimit: "1g" });
// @ts-expect-error: another caller may depend on it.
(await client.get("a")) satisfies AsyncDisposable;

// The results that Deep Agents reads.
type Result<Fields> = Promise<{ error?: string } & Partial<Fields>>;
type Files = { files: { path: string; is_dir?: boolean; size?: number; modified_at?: string }[] };
type Content = { content: string | Uint8Array; mimeType: string };
backend satisfies {
  id: string;
  execute(command: string): Promise<{ output: string; exitCode: number; truncated: boolean }>;
  ls(path: string): Result<Files>;
  glob(pattern: string, path?: string): Result<Files>;
  grep(text: string, path: null): Result<{ matches: { path: string; line: number }[] }>;
  read(path: string, offset?: number, limit?: number): Result<Content>;
  readRaw(path: string): Result<{ data: Content & { created_at: string; modified_at: string } }>;
  write(path: string, content: string): Result<{ path: string; filesUpdate: null }>;
  edit(path: string, old: string, text: string, all?: boolean): Result<{ occurrences: number }>;
};
