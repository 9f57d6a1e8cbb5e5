// The entry point: a client of one controller.

import { randomUUID } from "node:crypto";
import type * as api from "./api.js";
import { build, type BuildOptions, type BuiltImage } from "./build.js";
import type { Input } from "./codec.js";
import { Connection } from "./connection.js";
import type { CallOptions, ClientOptions, Request, Response, Unary } from "./connection.js";
import { hasReason } from "./errors.js";
import { fetchState, ManagedSandbox, Sandbox } from "./sandbox.js";

/** A spec with only `image` is fully hardened. */
export type SandboxSpec = Input<api.SandboxSpec> & { image: string };

/** It connects on first use, and keeps no program alive while it is idle. */
export class Client implements Disposable {
  readonly #connection: Connection;

  constructor(options: ClientOptions = {}) {
    this.#connection = new Connection(options);
  }

  /**
   * Creates a sandbox, and resolves once it takes commands. Calls with one `idempotencyKey` and one
   * spec give one sandbox. Without a key, an aborted call leaves nothing.
   */
  async create(spec: SandboxSpec, options: CallOptions & { idempotencyKey?: string } = {}) {
    const { signal } = options;
    const idempotencyKey = options.idempotencyKey || randomUUID();
    signal?.throwIfAborted();
    try {
      const reply = await this.call("Sandboxes/CreateSandbox", { spec, idempotencyKey, signal });
      return new ManagedSandbox(this.#connection, reply.sandbox!);
    } catch (error) {
      // The sandbox may exist although no answer came.
      const wasLost = hasReason(error, "UNAVAILABLE") && this.#connection.hasConnected;
      if ((signal?.aborted || wasLost) && !options.idempotencyKey) {
        await this.#connection.cleanUp("Sandboxes/Destroy", { idempotencyKey, name: spec.name });
      }
      throw error;
    }
  }

  /** Gives the running sandbox of the spec's name, or creates it. One that differs is an error. */
  async getOrCreate(spec: SandboxSpec & { name: string }, options: CallOptions = {}) {
    const request = { ...options, spec, getOrCreate: true };
    const reply = await this.call("Sandboxes/CreateSandbox", request);
    return new Sandbox(this.#connection, reply.sandbox!);
  }

  async get(sandboxId: string, options: CallOptions = {}): Promise<Sandbox> {
    return new Sandbox(this.#connection, await fetchState(this.#connection, sandboxId, options));
  }

  /** Gives the caller's sandbox of exactly this name, running or not. */
  async find(name: string, options: CallOptions = {}): Promise<Sandbox | undefined> {
    try {
      const reply = await this.call("Sandboxes/GetSandbox", { ...options, name });
      return new Sandbox(this.#connection, reply.sandbox!);
    } catch (error) {
      if (!hasReason(error, "SANDBOX_NOT_FOUND")) throw error;
    }
  }

  /** The sandboxes that have all of these `labels`. An empty value matches any value. */
  async list(options: CallOptions & { labels?: Record<string, string> } = {}): Promise<Sandbox[]> {
    const found = [];
    let pageToken = "";
    do {
      const page = await this.call("Sandboxes/ListSandboxes", { ...options, pageToken });
      found.push(...page.sandboxes.map((state) => new Sandbox(this.#connection, state)));
      pageToken = page.nextPageToken;
    } while (pageToken);
    return found;
  }

  /** Builds an image of the caller's from a folder, or finds the one that the same content gave. */
  build(contextDir: string, options: BuildOptions = {}): Promise<BuiltImage> {
    return build(this.#connection, contextDir, options);
  }

  /** Ends a token, and all that were delegated from it, within two seconds. */
  async revoke(token: string, options: CallOptions = {}): Promise<void> {
    await this.call("Access/RevokeToken", { ...options, token });
  }

  /** What happened in sandboxes, oldest first. `sandbox` is a name or an id, and may be gone. */
  async *history(
    options: CallOptions & Omit<Input<api.ListHistoryRequest>, "pageToken"> = {},
  ): AsyncGenerator<api.HistoryEvent, void> {
    let pageToken = "";
    do {
      const page = await this.call("History/ListHistory", { ...options, pageToken });
      yield* page.events;
      pageToken = page.nextPageToken;
    } while (pageToken);
  }

  /** Makes any unary call of the API, with retries. */
  call<M extends Unary>(method: M, options: Request<M> & CallOptions): Promise<Response<M>> {
    const { signal, ...request } = options as CallOptions;
    return this.#connection.call(method, request as Request<M>, { signal });
  }

  /** Closes the connection once its calls have ended. A later call opens a new one. */
  close(): void {
    this.#connection.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
