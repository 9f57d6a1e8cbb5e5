// What a caller asks of a command, and what it gets.

import type * as api from "./api.js";
import { Gathered, type Data } from "./bytes.js";
import type { Input } from "./codec.js";
import type { CallOptions } from "./connection.js";

/** How long a command waits for a client that has lost its connection. */
export const DISCONNECT_GRACE_MS = 60_000;

/** A string runs in the sandbox's shell, an array runs as it is, and a cell runs in Python. */
export type Command = string | readonly string[] | (Input<api.Cell> & { code: string });
type Fields<Name extends keyof api.ExecRequest> = Input<Pick<api.ExecRequest, Name>>;

export interface ExecOptions
  extends
    CallOptions,
    Fields<"cwd" | "env" | "user" | "timeoutMs" | "mergeOutput" | "maxOutputBytes" | "preferBash"> {
  /** The command's whole input. An iterable may be a Node or a web stream. */
  stdin?: Data | Iterable<Data> | AsyncIterable<Data>;
}
export type SpawnOptions = ExecOptions & Fields<"terminal" | "detach" | "processId">;

/** A `note` is a sentence for a model, on output that is left out or a limit that was hit. */
export type Exit = Omit<api.Exit, "code"> & { exitCode: number; note: string };
export type ProcessEvent =
  | ({ type: "stdout" | "stderr" } & api.Output)
  | ({ type: "gap"; note: string } & api.Gap)
  | ({ type: "result" } & api.CellResult)
  | ({ type: "cellError" } & api.CellError)
  | ({ type: "exit" } & Exit);

/** A cell's result also has its `results` and its `error`. */
export interface ExecResult extends Exit, Partial<Pick<CodeResult, "results" | "error">> {
  stdout: Uint8Array;
  stderr: Uint8Array;
  /** `stdout` as UTF-8. */
  readonly text: string;
  /** `stderr` as UTF-8. */
  readonly stderrText: string;
}

export type CodeOptions = Omit<ExecOptions, "stdin" | "preferBash"> & Input<Omit<api.Cell, "code">>;

export interface CodeResult extends Exit {
  stdout: string;
  stderr: string;
  /** Each thing that the cell showed, by MIME type: text as a string, the rest as bytes. */
  results: Record<string, Data>[];
  /** Set if the cell raised an exception, or did not run to its end. */
  error?: Omit<api.CellError, "offset">;
}

export function toProgram(command: Command): Fields<"command" | "argv" | "cell"> {
  // The API takes an empty command for a missing one. To a shell, a space means the same.
  if (typeof command === "string") return { command: command || " " };
  return { [Array.isArray(command) ? "argv" : "cell"]: command };
}

/** Gives nothing for `started`, with which each attempt begins. */
export function toEvent(event: api.ProcessEvent): ProcessEvent | undefined {
  const { stdout, stderr, gap, result, cellError, exit, note } = event;
  if (stdout) return { type: "stdout", ...stdout };
  if (stderr) return { type: "stderr", ...stderr };
  if (gap) return { type: "gap", ...gap, note };
  if (result) return { type: "result", ...result };
  if (cellError) return { type: "cellError", ...cellError };
  return exit && { type: "exit", ...toExit(exit, note) };
}

export function toExit({ code, ...rest }: api.Exit, note: string): Exit {
  return { exitCode: code, ...rest, note };
}

/** Reads the events to their end. */
export async function gather(events: AsyncIterable<ProcessEvent>) {
  const output = { stdout: new Gathered(), stderr: new Gathered() };
  const cell: Pick<CodeResult, "results" | "error"> = { results: [] };
  for await (const event of events) {
    if ("data" in event) output[event.type].add(event.data);
    if (event.type === "result") cell.results.push({ ...event.text, ...event.binary });
    if (event.type === "cellError") {
      cell.error = { name: event.name, message: event.message, traceback: event.traceback };
    }
  }
  return { stdout: output.stdout.bytes(), stderr: output.stderr.bytes(), cell };
}
