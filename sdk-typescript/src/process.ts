// A command in a sandbox: its events, its input and its signals.

import { randomUUID } from "node:crypto";
import { Readable } from "node:stream";
import type * as api from "./api.js";
import { pieces, toBuffer, toText, type Data } from "./bytes.js";
import { DISCONNECT_GRACE_MS, gather, toEvent, toExit, toProgram } from "./command.js";
import type { Command, ExecResult, Exit, ProcessEvent, SpawnOptions } from "./command.js";
import { newWriter, type Request, type Target } from "./connection.js";
import { hasReason, SandgateError } from "./errors.js";
import { onAbort } from "./session.js";

const MAX_INLINE_STDIN_BYTES = 1 << 20;
// Linux's numbers, which are not those of `os.constants` on every system.
const SIGNALS = { SIGHUP: 1, SIGINT: 2, SIGQUIT: 3, SIGKILL: 9, SIGTERM: 15 };

/** Iterate over it for its events, in one loop after another, or `wait` for its result. */
export class Process implements AsyncIterable<ProcessEvent>, AsyncDisposable {
  readonly #target: Target;
  readonly #stop = new AbortController();
  readonly #unlink: () => void;
  #events: AsyncGenerator<api.ProcessEvent>;
  #input?: Readable;
  #cancelsOnClose = false;
  #closed?: Promise<void>;
  #exit?: Exit;
  #result?: Promise<ExecResult>;
  #writer = newWriter();
  #lastWrite: Promise<unknown> = Promise.resolve();
  /** As seen in the sandbox; 0 if the program could not be run. */
  pid = 0;

  private constructor(
    target: Target,
    readonly id: string,
    offset: number,
    signal?: AbortSignal,
  ) {
    signal?.throwIfAborted();
    this.#target = target;
    this.#events = this.#follow("Processes/Attach", { offset });
    this.#unlink = onAbort(signal, (reason) => this.#close(reason));
  }

  static async attach(target: Target, id: string, offset: number, signal?: AbortSignal) {
    const process = new Process(target, id, offset, signal);
    await process.#start();
    return process;
  }

  static async spawn(target: Target, command: Command, options: SpawnOptions): Promise<Process> {
    const { signal, stdin, ...fields } = options;
    const whole = typeof stdin === "string" || ArrayBuffer.isView(stdin) ? toBuffer(stdin) : null;
    const inline = whole && whole.length <= MAX_INLINE_STDIN_BYTES ? whole : undefined;
    const program = toProgram(command);
    const request = {
      ...fields,
      ...program,
      stdin: inline,
      keepStdinOpen: !inline && !program.cell,
      disconnectGraceMs: fields.detach ? undefined : DISCONNECT_GRACE_MS,
    };
    const process = new Process(target, fields.processId || randomUUID(), 0, signal);
    if (stdin instanceof Readable) process.#input = stdin;
    const attached = process.#events;
    process.#events = process.#follow("Processes/Exec", request);
    process.#cancelsOnClose = true;
    const started = process.#start();
    const chunks = whole ? [whole] : (stdin as AsyncIterable<Data> | undefined);
    const fed = chunks && !inline && process.#feed(chunks, started);
    await started;
    if (fields.detach) {
      // An unread stream would hold the command up.
      await process.#events.return(undefined);
      await fed;
      if (process.#stop.signal.aborted) await process.#fail(process.#stop.signal.reason);
      [process.#events, process.#cancelsOnClose] = [attached, false];
    }
    return process;
  }

  [Symbol.asyncIterator](): AsyncIterator<ProcessEvent> {
    const next = async () => {
      if (!this.#result || this.#exit) return this.#next();
      throw new TypeError("`wait` is taking this command's output; call it after the loop");
    };
    return { next };
  }

  /** Waits for the end. The result holds the output that has not been iterated over. */
  wait(): Promise<ExecResult> {
    return (this.#result ??= this.#gather().catch((error) => this.#fail(error)));
  }

  /** Writes to the command's input, in the order of the calls. */
  write(data: Data): Promise<void> {
    return this.#inTurn(() => this.#write(this.#writer, data));
  }

  /** Ends the command's input, after all earlier writes. */
  closeStdin(): Promise<void> {
    return this.#inTurn(() => this.#call("Processes/WriteStdin", { close: true }));
  }

  /** Sends a signal, by name or by Linux's number, to the command and all that it started. */
  kill(signal: keyof typeof SIGNALS | number = "SIGTERM"): Promise<void> {
    const number = SIGNALS[signal as keyof typeof SIGNALS] ?? signal;
    return this.#call("Processes/Signal", { signal: number });
  }

  /** Ends the command and all that it started: TERM, then KILL 2 s later. */
  cancel(): Promise<void> {
    return this.#call("Processes/Signal", { cancel: true });
  }

  resize(size: api.TerminalSize): Promise<void> {
    return this.#call("Processes/Resize", { size });
  }

  /** Stops following the command, and cancels it unless it was detached or attached to. */
  close(): Promise<void> {
    return this.#close(new DOMException("the process's handle was closed", "AbortError"));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async *#follow(method: "Processes/Exec" | "Processes/Attach", fields: object) {
    const { connection, sandboxId, boot } = this.#target;
    const request: Record<string, unknown> = { ...fields, sandboxId, processId: this.id };
    const offsetField = method === "Processes/Exec" ? "outputOffset" : "offset";
    const options = { signal: this.#stop.signal, boot, resumes: true };
    let last;
    for await (const event of connection.stream(method, request, options)) {
      const output = event.stdout ?? event.stderr;
      const counted = output ?? event.gap ?? event.result ?? event.cellError;
      const length = output?.data.length ?? event.gap?.length ?? 1;
      if (counted) request[offsetField] = counted.offset + length;
      // The exit waits for the stream's end, so that the controller logs no cancellation.
      if (event.exit) last = event;
      else yield event;
    }
    if (!last?.exit) return;
    this.#exit = toExit(last.exit, last.note);
    this.#release();
    yield last;
  }

  async #start(): Promise<void> {
    this.pid = (await this.#read())?.started?.pid ?? 0;
  }

  async #next(): Promise<IteratorResult<ProcessEvent>> {
    while (!this.#exit) {
      const read = await this.#read();
      const event = read && toEvent(read);
      if (event) return { done: false, value: event };
    }
    return { done: true, value: undefined };
  }

  /** Gives nothing if another reader has had the exit. */
  async #read(): Promise<api.ProcessEvent | undefined> {
    const { value } = await this.#events.next().catch((error) => {
      // The command was refused, or is out of reach. Its id may even be another command's.
      this.#cancelsOnClose = false;
      return this.#fail(error);
    });
    if (value || this.#exit) return value;
    return this.#fail(new SandgateError("UNAVAILABLE", "the output ended with no exit"));
  }

  async #gather(): Promise<ExecResult> {
    const events = { [Symbol.asyncIterator]: () => ({ next: () => this.#next() }) };
    const { stdout, stderr, cell } = await gather(events);
    return {
      ...this.#exit!,
      ...(this.#exit!.cell && cell),
      stdout,
      stderr,
      // Lazy, since output may be binary, or longer than a string can be.
      get text() {
        return toText(stdout);
      },
      get stderrText() {
        return toText(stderr);
      },
    };
  }

  /** If the input fails, the command is cancelled, so that a part never passes for the whole. */
  async #feed(chunks: AsyncIterable<Data> | Iterable<Data>, started: Promise<void>) {
    // Always writer 0, so that a repeated `processId` gets no input twice.
    const writer = { writer: 0, offset: 0 };
    try {
      // The loop begins before the command does, or a stream's early error would go unhandled.
      for await (const chunk of chunks) await started.then(() => this.#write(writer, chunk));
      await started.then(() => this.closeStdin());
    } catch (error) {
      // As in a pipeline, a command need not read all of its input.
      if (!this.#exit && !hasReason(error, "STDIN_CLOSED")) await this.#close(error);
    }
  }

  async #write(writer: { writer: number; offset: number }, data: Data): Promise<void> {
    for (const piece of pieces(toBuffer(data))) {
      await this.#call("Processes/WriteStdin", { ...writer, data: piece });
      writer.offset += piece.length;
    }
  }

  #inTurn(write: () => Promise<void>): Promise<void> {
    const written = this.#lastWrite.then(write);
    // After a failure it is not known how much arrived, so the count starts anew.
    this.#lastWrite = written.catch(() => (this.#writer = newWriter()));
    return written;
  }

  async #call<M extends `Processes/${"WriteStdin" | "Signal" | "Resize"}`>(
    method: M,
    fields: Request<M>,
  ): Promise<void> {
    const { connection, sandboxId, boot } = this.#target;
    const { signal } = this.#stop;
    await connection.call(method, { ...fields, sandboxId, processId: this.id }, { boot, signal });
  }

  async #fail(error: unknown): Promise<never> {
    await this.#close(error);
    throw this.#stop.signal.reason;
  }

  /** A silent input, such as `process.stdin`, would keep the program alive. */
  #release(): void {
    this.#unlink();
    if (!this.#input?.readableEnded) this.#input?.destroy();
  }

  #close(reason: unknown): Promise<void> {
    this.#stop.abort(reason);
    this.#release();
    if (!this.#cancelsOnClose || this.#exit) return this.#closed ?? Promise.resolve();
    // The command would otherwise run on for its grace.
    const { connection, sandboxId } = this.#target;
    const request = { sandboxId, processId: this.id, cancel: true };
    return (this.#closed ??= connection.cleanUp("Processes/Signal", request));
  }
}
