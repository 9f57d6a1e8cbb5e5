// The handle of one sandbox.

import type * as api from "./api.js";
import type { CodeOptions, CodeResult, Command, ExecOptions, SpawnOptions } from "./command.js";
import type { CallOptions, Connection } from "./connection.js";
import { SandgateError } from "./errors.js";
import { SandboxFiles, type Options } from "./files.js";
import { Process } from "./process.js";

export class Sandbox extends SandboxFiles {
  readonly id: string;

  constructor(
    connection: Connection,
    /** As last seen. `refresh` asks again. */
    public state: api.Sandbox,
  ) {
    super({ connection, sandboxId: state.id, boot: { id: state.bootId } });
    this.id = state.id;
  }

  /** Runs a command to its end. A command that fails is a result, not an error. */
  async exec(command: Command, options: ExecOptions = {}) {
    return (await this.spawn(command, { ...options, stdin: options.stdin ?? "" })).wait();
  }

  /** Runs a command once iterated over: its output, then one exit. Leaving the loop cancels it. */
  async *stream(command: Command, options: ExecOptions = {}) {
    const process = await this.spawn(command, { ...options, stdin: options.stdin ?? "" });
    try {
      yield* process;
    } finally {
      await process.close();
    }
  }

  /** Starts a command. Unless `stdin` is given, its input stays open for `write`. */
  spawn(command: Command, options: SpawnOptions = {}): Promise<Process> {
    return Process.spawn(this.target, command, options);
  }

  /** Follows a command from an offset in its output. */
  attach(processId: string, { offset = 0, signal }: CallOptions & { offset?: number } = {}) {
    return Process.attach(this.target, processId, offset, signal);
  }

  /** Runs Python in a context that keeps its variables. An exception is the result's `error`. */
  async runCode(code: string, options: CodeOptions = {}): Promise<CodeResult> {
    const { context, interpreter, maxResultBytes, ...rest } = options;
    const cell = { code, context, interpreter, maxResultBytes };
    const { text, stderrText, results = [], ...result } = await this.exec(cell, rest);
    return { ...result, stdout: text, stderr: stderrText, results };
  }

  /** The commands that run, and the finished ones that can still be attached to. */
  async processes(options: CallOptions = {}): Promise<api.ProcessInfo[]> {
    return (await this.call("Processes/ListProcesses", options)).processes;
  }

  /** One of its services, which can be worked in like a sandbox. */
  async service(name: string, options: CallOptions = {}): Promise<Sandbox> {
    const { connection } = this.target;
    const names = Object.keys(this.state.services);
    if (!names.includes(name)) {
      const known = names.sort().join(", ") || "none";
      const message = `name: the sandbox has no service ${JSON.stringify(name)}; it has ${known}`;
      throw new SandgateError("INVALID_ARGUMENT", message);
    }
    return new Sandbox(
      connection,
      await fetchState(connection, this.state.services[name]!, options),
    );
  }

  /** The last 1 MiB of its entrypoint's output. `attach("entrypoint")` follows it. */
  async logs(options: CallOptions = {}): Promise<{ text: string; exitCode?: number }> {
    const { output, exit } = await this.call("Processes/ReadLogs", options);
    return { text: new TextDecoder().decode(output), exitCode: exit?.code };
  }

  async refresh(options: CallOptions = {}): Promise<api.Sandbox> {
    return this.#update({ sandbox: await fetchState(this.target.connection, this.id, options) });
  }

  /** Starts a stopped sandbox, with its files and a whole new lifetime. */
  async start(options: CallOptions = {}): Promise<api.Sandbox> {
    return this.#update(await this.call("Sandboxes/StartSandbox", options));
  }

  /** Ends all of its processes, and keeps its files. */
  async stop(options: CallOptions = {}): Promise<api.Sandbox> {
    return this.#update(await this.call("Sandboxes/StopSandbox", options));
  }

  /** Ends all of its processes, while it and its services go on running. */
  async endProcesses(options: CallOptions = {}): Promise<void> {
    await this.call("Sandboxes/EndProcesses", options);
  }

  /** Moves its deadline to `durationMs` from now, which may be sooner than it was. */
  async extend(durationMs: number, options: CallOptions = {}): Promise<api.Sandbox> {
    return this.#update(await this.call("Sandboxes/ExtendSandbox", { ...options, durationMs }));
  }

  /** Removes it with its files, if it still exists. */
  async destroy(options: CallOptions = {}): Promise<void> {
    await this.call("Sandboxes/Destroy", options);
  }

  /** Saves its files. The snapshot's `image` goes into a spec. */
  async snapshot(options: Options<"Sandboxes/SnapshotSandbox"> = {}): Promise<api.Snapshot> {
    return (await this.call("Sandboxes/SnapshotSandbox", options)).snapshot!;
  }

  /** Gives running copies of its files, with its spec: all or none. Processes are not copied. */
  async fork(count = 1, options: CallOptions = {}): Promise<ManagedSandbox[]> {
    const { connection } = this.target;
    const reply = await connection.call("Sandboxes/ForkSandbox", { id: this.id, count }, options);
    return reply.sandboxes.map((state) => new ManagedSandbox(connection, state));
  }

  /** Gives a token for `new Client({ token })`, good for this sandbox alone. */
  async delegate(options: Options<"Access/Delegate"> & { ttlMs: number }): Promise<string> {
    return (await this.call("Access/Delegate", options)).token;
  }

  #update({ sandbox }: { sandbox?: api.Sandbox }): api.Sandbox {
    this.target.boot.id = sandbox!.bootId;
    return (this.state = sandbox!);
  }
}

/** A sandbox that this program created. `await using` destroys it when its block ends. */
export class ManagedSandbox extends Sandbox implements AsyncDisposable {
  [Symbol.asyncDispose](): Promise<void> {
    return this.destroy();
  }
}

export async function fetchState(connection: Connection, sandboxId: string, options: CallOptions) {
  // WhoAmI describes a token's own sandbox, and does not need the capability `inspect`.
  const scope = connection.hasToken && (await connection.call("Access/WhoAmI", {}, options)).token;
  if (!scope || scope.sandboxId !== sandboxId) {
    return (await connection.call("Sandboxes/GetSandbox", { sandboxId }, options)).sandbox!;
  }
  if (scope.sandbox) return scope.sandbox;
  throw new SandgateError("SANDBOX_NOT_FOUND", `the token's sandbox ${sandboxId} is gone`);
}
