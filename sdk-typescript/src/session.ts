// One HTTP/2 connection to the controller, and the Connect protocol with JSON on it.

import { once, setMaxListeners } from "node:events";
import * as http2 from "node:http2";
import { isIP } from "node:net";
import { text } from "node:stream/consumers";
import * as tls from "node:tls";
import { methods, type Methods } from "./api.js";
import { decode, encode } from "./codec.js";
import type { Config, Credentials } from "./config.js";
import { SandgateError } from "./errors.js";

const TICK_MS = 5000;
const CONNECT_MS = 10_000;
// Well below a command's grace, so that a dead connection is replaced in time.
const SILENCE_MS = 20_000;
const IDLE_MS = 60_000;
// Well below the sandbox's replay buffer, so that output lost in flight can be sent again.
const STREAM_WINDOW_BYTES = 1 << 20;
// The largest there is, so that unread streams hold up no others.
const CONNECTION_WINDOW_BYTES = 2 ** 31 - 1;
const PREFIX_BYTES = 5;
const END_OF_STREAM = 2;

export interface Attempt {
  method: keyof Methods;
  requests: Iterable<object> | AsyncIterable<object>;
  token?: string;
  signal?: AbortSignal;
  /** Set once the request may have left this machine. */
  sent?: boolean;
}

export class Session {
  readonly #socket: tls.TLSSocket;
  readonly #http: http2.ClientHttp2Session;
  readonly #config: Config;
  readonly #watchdog: NodeJS.Timeout;
  #waiting = 0;
  #openCalls = 0;
  #idleMs = 0;
  #silentMs = 0;
  #bytesRead = 0;

  constructor(config: Config, credentials: Credentials) {
    const { host, port, serverName } = (this.#config = config);
    this.#socket = tls.connect({
      host,
      port,
      secureContext: credentials.context,
      ALPNProtocols: ["h2"],
      servername: isIP(serverName) ? undefined : serverName,
      checkServerIdentity: (_, certificate) => tls.checkServerIdentity(serverName, certificate),
      rejectUnauthorized: true,
    });
    const http = (this.#http = http2.connect(`https://${config.endpoint}`, {
      createConnection: () => this.#socket.unref(),
      settings: { initialWindowSize: STREAM_WINDOW_BYTES, maxFrameSize: STREAM_WINDOW_BYTES },
      // In megabytes. Past the default of 10, Node would reset streams.
      maxSessionMemory: 1 << 20,
    }));
    this.#watchdog = setInterval(() => this.#tick(), TICK_MS).unref();
    http.on("connect", () => http.destroyed || http.setLocalWindowSize(CONNECTION_WINDOW_BYTES));
    http.on("close", () => clearInterval(this.#watchdog));
    http.on("error", () => {}); // Each stream gets the error too.
  }

  get isOpen(): boolean {
    return !this.#http.closed && !this.#http.destroyed;
  }

  /** Calls that are under way go on to their end. */
  close(): void {
    this.#http.close();
  }

  /** Makes one attempt at a call, and gives its responses. */
  async *send(attempt: Attempt): AsyncGenerator<unknown> {
    const { response, streams } = methods[attempt.method];
    const contentType = streams ? "application/connect+json" : "application/json";
    const headers = {
      ":method": "POST",
      ":path": `/sandgate.v1.${attempt.method}`,
      "content-type": contentType,
      "connect-protocol-version": "1",
      authorization: attempt.token && `Bearer ${attempt.token}`,
    };
    const stop = new AbortController();
    const unlink = onAbort(attempt.signal, (reason) => stop.abort(reason));
    onAbort(stop.signal, () => this.#openCalls--);
    let stream: http2.ClientHttp2Stream | undefined, requestId: string | undefined;
    this.#openCalls++;
    this.#idleMs = 0;
    this.#addWaiting(1);
    try {
      stream = this.#http.request(headers, { signal: stop.signal });
      writeRequests(stream, attempt, stop.signal).catch((error) => stop.abort(error));
      const head = await responseHeaders(stream);
      requestId = head["x-request-id"] as string | undefined;
      const isAnswer = head[":status"] === 200 && head["content-type"]?.startsWith(contentType);
      if (!isAnswer) throw refusal(head, await text(stream));
      if (!streams) return yield decode(response, JSON.parse(await text(stream)));
      let end: { error?: ConnectError } | undefined;
      for await (const frame of frames(stream)) {
        const json = JSON.parse(frame.toString("utf8", PREFIX_BYTES));
        if (frame[0]! & END_OF_STREAM) end = json;
        if (end?.error) throw fromConnect(end.error);
        if (end) continue;
        this.#addWaiting(-1);
        try {
          yield decode(response, json);
        } finally {
          this.#addWaiting(1);
        }
        stop.signal.throwIfAborted();
      }
      if (!end) throw new Error("the answer was cut short");
    } catch (error) {
      stop.signal.throwIfAborted();
      const failure = error instanceof SandgateError ? error : this.#explain(error as Error);
      throw Object.assign(failure, requestId && { requestId });
    } finally {
      attempt.sent = stream !== undefined && this.#socket.authorized;
      this.#addWaiting(-1);
      unlink();
      stop.abort();
    }
  }

  /** Ends a connection that is idle, or dead with no event: Node's http2 can even miss a reset. */
  #tick(): void {
    const [http, socket] = [this.#http, this.#socket];
    // Any bytes count, since on a slow link a ping waits behind the data.
    this.#silentMs = socket.bytesRead === this.#bytesRead ? this.#silentMs + TICK_MS : 0;
    this.#bytesRead = socket.bytesRead;
    const isDead = this.#silentMs >= (http.connecting ? CONNECT_MS : SILENCE_MS);
    if (isDead) socket.destroy(new Error("it does not answer"));
    else if (!this.#openCalls && (this.#idleMs += TICK_MS) >= IDLE_MS) this.close();
    else if (this.#silentMs === TICK_MS && !http.destroyed) http.ping(() => {});
  }

  /** The connection keeps the program alive only while a caller waits for it. */
  #addWaiting(change: number): void {
    if ((this.#waiting += change)) this.#watchdog.ref();
    else this.#watchdog.unref();
  }

  #explain(error: Error): SandgateError {
    const { endpoint, path } = this.#config;
    const { message, code } = (error.cause ?? error) as NodeJS.ErrnoException;
    const subject = `the controller at ${endpoint}`;
    if (this.#socket.authorizationError) {
      const remedy = `Check \`ca\` and \`server_name\` in ${path}, and both clocks`;
      return new SandgateError("UNAUTHENTICATED", `cannot trust ${subject}: ${message}. ${remedy}`);
    }
    const remedy = "Check that it runs; `sandgate doctor` says more";
    const problem = `cannot reach ${subject}: ${message || code}`;
    return new SandgateError("UNAVAILABLE", `${problem}. ${remedy}`);
  }
}

/** Calls `listener` at the abort, or now if that is past. Gives the function that removes it. */
export function onAbort(signal: AbortSignal | undefined, listener: (reason: unknown) => void) {
  const notify = () => listener(signal?.reason);
  if (signal?.aborted) notify();
  // Any number of calls may share a signal, and Node would warn at the eleventh.
  if (signal) setMaxListeners(0, signal);
  signal?.addEventListener("abort", notify);
  return () => signal?.removeEventListener("abort", notify);
}

/** It fails only if the requests cannot be made. The reader reports a failure of the stream. */
async function writeRequests(stream: http2.Http2Stream, attempt: Attempt, signal: AbortSignal) {
  const { request: type, streams } = methods[attempt.method];
  for await (const request of attempt.requests) {
    if (!stream.writable) return;
    const json = Buffer.from(JSON.stringify(encode(type, request)));
    const prefix = Buffer.alloc(PREFIX_BYTES);
    prefix.writeUInt32BE(json.length, 1);
    if (!streams) return void stream.end(json);
    const hasRoom = stream.write(Buffer.concat([prefix, json]));
    if (!hasRoom) await once(stream, "drain", { signal }).catch(() => {});
  }
  stream.end();
}

function responseHeaders(stream: http2.ClientHttp2Stream) {
  return new Promise<http2.IncomingHttpHeaders & http2.IncomingHttpStatusHeader>(
    (resolve, reject) => {
      stream.on("response", resolve).on("error", reject);
      stream.on("close", () => reject(new Error("the connection closed")));
    },
  );
}

/** Each frame is a byte of flags, a length, and that many bytes. */
export async function* frames(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let pending: Buffer[] = [];
  let missing = PREFIX_BYTES;
  const sizeOf = (start: Buffer) =>
    PREFIX_BYTES + (start.length < PREFIX_BYTES ? 0 : start.readUInt32BE(1));
  for await (const chunk of chunks) {
    pending.push(chunk);
    if ((missing -= chunk.length) > 0) continue;
    let rest = Buffer.concat(pending);
    for (let size; rest.length >= (size = sizeOf(rest)); rest = rest.subarray(size)) {
      yield rest.subarray(0, size);
    }
    [pending, missing] = [[rest], sizeOf(rest) - rest.length];
  }
}

type ConnectError = { code: string; message?: string; details?: { type: string; debug?: any }[] };

function refusal(head: http2.IncomingHttpHeaders, body: string): Error {
  const [status, type = ""] = [Number(head[":status"]), head["content-type"]];
  if (type.startsWith("application/json")) return fromConnect(JSON.parse(body));
  if (status === 429 || status >= 500) return new Error(`HTTP status ${status}`);
  if (status === 401 || status === 403) return new SandgateError("UNAUTHENTICATED", body.trim());
  const problem = `the endpoint does not speak Connect with JSON (HTTP status ${status})`;
  return new SandgateError("UNSUPPORTED", `${problem}. Check it, or upgrade the controller`);
}

function fromConnect({ code, message = code, details = [] }: ConnectError): Error {
  const detail = (name: string) => details.find(({ type }) => type === `google.rpc.${name}`)?.debug;
  const [info, retry] = [detail("ErrorInfo"), detail("RetryInfo")];
  // An error that is not Sandgate's own counts as a failed connection.
  if (info?.domain !== "sandgate") return new Error(message);
  const error = new SandgateError(info.reason, message, info.metadata);
  if (retry) error.retryAfterMs = decode("duration", retry.retryDelay ?? "0s");
  return error;
}
