// What a caller asks of a command, and what it gets.

import { randomUUID } from "node:crypto";
import type * as api from "./api.js";
import { Gathered, toText, type Data } from "./bytes.js";
import type { Input } from "./codec.js";
import type { CallOptions, Target } from "./connection.js";

// How long a command waits for a client that has lost its connection.
const DISCONNECT_GRACE_MS = 60_000;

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
export type AnnotatedOptions = Omit<ExecOptions, "stdin" | "mergeOutput"> & Fields<"capture">;

/** A `note` is a sentence for a model, on output that is left out or a limit that was hit. */
export type Exit = Omit<api.Exit, "code"> & { exitCode: number; note: string };
export type ProcessEvent =
  | ({ type: "stdout" | "stderr" } & api.Output)
  | ({ type: "gap"; note: string } & api.Gap)
  | ({ type: "result" } & api.CellResult)
  | ({ type: "cellError" } & api.CellError)
  | ({ type: "exit" } & Exit);

export interface ExecResult extends Exit {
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

export function execRequest(command: Command, options: Omit<SpawnOptions, "stdin" | "signal">) {
  // The API takes an empty command for a missing one. To a shell, a space means the same.
  const program: Fields<"command" | "argv" | "cell"> =
    typeof command === "string"
      ? { command: command || " " }
      : { [Array.isArray(command) ? "argv" : "cell"]: command };
  const processId = options.processId || randomUUID();
  const disconnectGraceMs = options.detach ? undefined : DISCONNECT_GRACE_MS;
  return { ...options, ...program, processId, disconnectGraceMs };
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

export function toExit({ code, ...rest }: api.Exit, note = ""): Exit {
  return { exitCode: code, ...rest, note };
}

/** Reads the events to their end, and gives the output. The other events go to `listener`. */
export async function gather(
  events: AsyncIterable<ProcessEvent>,
  listener?: (event: ProcessEvent) => void,
) {
  const output = { stdout: new Gathered(), stderr: new Gathered() };
  for await (const event of events) {
    if ("data" in event) output[event.type].add(event.data);
    else listener?.(event);
  }
  return { stdout: output.stdout.bytes(), stderr: output.stderr.bytes() };
}

export async function gatherCell(events: AsyncIterable<ProcessEvent>): Promise<CodeResult> {
  const results: CodeResult["results"] = [];
  let error: CodeResult["error"], exit!: Exit;
  const { stdout, stderr } = await gather(events, (event) => {
    if (event.type === "result") results.push({ ...event.text, ...event.binary });
    if (event.type === "cellError") {
      error = { name: event.name, message: event.message, traceback: event.traceback };
    }
    if (event.type === "exit") exit = withoutType(event);
  });
  return { stdout: toText(stdout), stderr: toText(stderr), results, error, ...exit };
}

export function withoutType({ type, ...exit }: Exit & { type: "exit" }): Exit {
  return exit;
}

/** Cancels a command that nobody waits for, which would otherwise run on for its grace. */
export function abandon({ connection, sandboxId }: Target, processId: string): Promise<void> {
  return connection.cleanUp("Processes/Signal", { sandboxId, processId, cancel: true });
}
