// Calls, with the one rule of recovery: send the same request again.

import { randomInt, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { messages, methods, type Methods } from "./api.js";
import type { Input } from "./codec.js";
import { loadConfig, loadCredentials, type Config, type Credentials } from "./config.js";
import { hasReason, SandgateError } from "./errors.js";
import { Session, type Attempt } from "./session.js";

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 1000;
// An attempt that stayed open this long was being served, as an upload or a silent command is.
const LONG_ATTEMPT_MS = 5000;
// How often progress renews the retry window of a call that has to start over.
const MAX_RESTARTS = 20;
const MAX_BOOT_ID_CHANGES = 3;
const CLEANUP_MS = 10_000;
// No sandbox has this boot id, so a request with it only fetches the real one.
const UNKNOWN_BOOT_ID = "unknown";

export type Method = keyof Methods;
export type Unary = { [M in Method]: Methods[M] extends { streams: true } ? never : M }[Method];
export type Request<M extends Method> = Input<Methods[M]["request"]>;
export type Response<M extends Method> = Methods[M]["response"];
/** For a stream of requests, a function that gives them all anew for each attempt. */
type Requests<M extends Method> = Request<M> | (() => AsyncIterable<Request<M>>);

/** What the handles of one sandbox share. */
export type Target = { connection: Connection; sandboxId: string; boot: { id: string } };

export interface ClientOptions {
  /** The path of a client.toml. Default: SANDGATE_CONFIG, else that of the state directory. */
  config?: string;
  /** From `Sandbox.delegate`. Calls then have this token's rights alone. */
  token?: string;
  /** How long a call is sent again while it makes no progress. Default: 60,000. */
  retryTimeoutMs?: number;
}

export interface CallOptions {
  /** Ends the call, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

interface SendOptions extends CallOptions {
  /** The sandbox's boot id as last seen, for a request that has that field. */
  boot?: { id: string };
  /** Each attempt goes on from an offset, so there may be any number of them. */
  resumes?: boolean;
}

export class Connection {
  readonly #config: Config;
  readonly #token?: string;
  readonly #retryTimeoutMs: number;
  #credentials: Credentials;
  #session?: Session;
  /** A controller that has never been reached is more likely absent than restarting. */
  hasConnected = false;

  constructor({ config, token, retryTimeoutMs = 60_000 }: ClientOptions) {
    // An empty token must not pass for no token, which has the certificate's rights.
    if (token !== undefined && !/^[!-~]+$/.test(token?.trim() ?? "")) {
      throw new SandgateError("INVALID_ARGUMENT", "token: must be a string that `delegate` gave");
    }
    this.#token = token?.trim();
    // A much longer token would break its call before the controller could refuse it.
    if (this.#token && this.#token.length > 4096) {
      throw new SandgateError("INVALID_TOKEN", "the token is too long: pass what `delegate` gave");
    }
    this.#retryTimeoutMs = retryTimeoutMs;
    this.#config = loadConfig(config);
    this.#credentials = loadCredentials(this.#config);
  }

  get hasToken(): boolean {
    return this.#token !== undefined;
  }

  close(): void {
    this.#session?.close();
  }

  async call<M extends Method>(method: M, request: Requests<M>, options?: SendOptions) {
    let last;
    for await (const response of this.stream(method, request, options)) last = response;
    return last as Response<M>;
  }

  /** For a caller who has given up. A failure is only a warning, so that it hides no error. */
  async cleanUp<M extends Method>(method: M, request: Request<M>): Promise<void> {
    await this.call(method, request, { signal: AbortSignal.timeout(CLEANUP_MS) }).catch((error) => {
      if (hasReason(error, "SANDBOX_NOT_FOUND", "SANDBOX_NOT_RUNNING")) return;
      process.emitWarning(`could not clean up with ${method}: ${error.message}`, "SandgateWarning");
    });
  }

  /** Gives the responses of every attempt. To resume, the reader moves the request's offset. */
  async *stream<M extends Method>(method: M, request: Requests<M>, options: SendOptions = {}) {
    const { signal, boot = { id: "" }, resumes } = options;
    const ids = missingIds(method, request as object, boot.id);
    const window = new RetryWindow(this.#retryTimeoutMs, resumes ? Infinity : MAX_RESTARTS);
    let [mayHaveActed, wasAnswered, bootIdChanges] = [false, false, 0];
    while (true) {
      signal?.throwIfAborted();
      const requests =
        typeof request === "function" ? request() : [{ ...(request as object), ...ids }];
      const attempt: Attempt = { method, requests, token: this.#token, signal };
      const [began, credentials] = [performance.now(), this.#credentials];
      if (!this.#session?.isOpen) this.#session = new Session(this.#config, credentials);
      let progressed = false;
      try {
        for await (const response of this.#session.send(attempt)) {
          this.hasConnected = progressed = wasAnswered = mayHaveActed = true;
          yield response as Response<M>;
        }
        return;
      } catch (error) {
        if (!(error instanceof SandgateError) || signal?.aborted) throw error;
        this.hasConnected ||= attempt.sent!;
        // The sandbox has restarted. This attempt did nothing, but an earlier one may have.
        const bootId = error.metadata.boot_id;
        if (bootId && ids.bootId) {
          const isNew = (boot.id = bootId) !== ids.bootId;
          if (mayHaveActed) error.metadata.may_have_run = "true";
          if (mayHaveActed || !isNew || ++bootIdChanges > MAX_BOOT_ID_CHANGES) throw error;
          ids.bootId = bootId;
          continue;
        }
        const isLost = error.reason === "UNAVAILABLE";
        if (isLost || error.reason === "UNAUTHENTICATED") this.#reloadCredentials();
        const isRenewed = error.reason === "UNAUTHENTICATED" && this.#credentials !== credentials;
        const delayMs = (isLost && this.hasConnected) || isRenewed ? 0 : error.retryAfterMs;
        const mayPass =
          isLost || (error.retryAfterMs !== undefined && error.reason !== "OVERLOADED");
        mayHaveActed ||= attempt.sent! && mayPass && ids.bootId !== UNKNOWN_BOOT_ID;
        progressed ||= isLost && attempt.sent! && performance.now() - began > LONG_ATTEMPT_MS;
        if (delayMs !== undefined && (await window.pause(delayMs, progressed, signal))) continue;
        if (ids.bootId && mayHaveActed && !wasAnswered) {
          error.metadata.may_have_run = "true";
          error.message = `the request may have run, but no answer arrived: ${error.message}`;
        }
        throw error;
      }
    }
  }

  #reloadCredentials(): void {
    try {
      const renewed = loadCredentials(this.#config);
      if (renewed.pem === this.#credentials.pem) return;
      this.#credentials = renewed;
      this.close();
    } catch {
      // The files may be in the middle of their renewal.
    }
  }
}

/** The ids that make a request safe to send again, unless it has them. A cancel needs none. */
function missingIds(method: Method, request: Record<string, any>, bootId: string) {
  const type = methods[method].request;
  const ids: Record<string, string | number> = {};
  if (request.cancel) return ids;
  if (type === "WriteStdinRequest" && request.data && request.offset == null) {
    return Object.assign(ids, newWriter());
  }
  if (type === "CreateSandboxRequest") ids.idempotencyKey = request.idempotencyKey || randomUUID();
  if (type === "ExecRequest") ids.processId = request.processId || randomUUID();
  if (messages[type]?.requestId) ids.requestId = request.requestId || randomUUID();
  if (messages[type]?.bootId && !request.bootId) ids.bootId = bootId || UNKNOWN_BOOT_ID;
  return ids;
}

/** The sandbox counts each writer's input, and skips the bytes that it already has. */
export function newWriter() {
  return { writer: randomInt(1, 2 ** 48), offset: 0 };
}

/** Pauses that grow, within a window that starts at the first failure and anew after progress. */
class RetryWindow {
  #endsAt?: number;
  #backoffMs = 0;

  constructor(
    private readonly lengthMs: number,
    private restartsLeft: number,
  ) {}

  /** Waits for at least `delayMs`. Gives false at once if the window has no room for that. */
  async pause(delayMs: number, progressed: boolean, signal?: AbortSignal): Promise<boolean> {
    if (this.#endsAt === undefined || (progressed && this.restartsLeft-- > 0)) {
      [this.#endsAt, this.#backoffMs] = [performance.now() + this.lengthMs, 0];
    }
    // The jitter spreads out callers that were refused together.
    const pauseMs = delayMs + (this.#backoffMs * (1 + Math.random())) / 2;
    this.#backoffMs = Math.min(this.#backoffMs * 2 || FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    if (pauseMs && !(performance.now() + pauseMs <= this.#endsAt)) return false;
    await sleep(pauseMs, undefined, { signal }).catch(() => signal?.throwIfAborted());
    return true;
  }
}
