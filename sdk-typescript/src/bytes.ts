import { SandgateError } from "./errors.js";

export const PIECE_BYTES = 256 << 10;
const MAX_GATHERED_BYTES = 1 << 30;

/** A string stands for its UTF-8. */
export type Data = Uint8Array | string;

export function toBuffer(data: Data): Buffer {
  if (typeof data === "string") return Buffer.from(data);
  if (ArrayBuffer.isView(data)) return Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  throw new TypeError(`data must be a string or a Uint8Array, not ${typeof data}`);
}

export function toText(bytes: Uint8Array): string {
  return toBuffer(bytes).toString();
}

export function* pieces(data: Uint8Array): Generator<Uint8Array> {
  for (let at = 0; at < data.length; at += PIECE_BYTES) yield data.subarray(at, at + PIECE_BYTES);
}

/** Bytes that are held in memory, up to a limit. */
export class Gathered {
  readonly #chunks: Uint8Array[] = [];
  #size = 0;

  add(chunk: Uint8Array): void {
    this.#chunks.push(chunk);
    if ((this.#size += chunk.length) <= MAX_GATHERED_BYTES) return;
    const message = "more than 1 GiB to hold in memory; use `stream` or `download`";
    throw new SandgateError("LIMIT_EXCEEDED", message);
  }

  bytes(): Uint8Array {
    const all = new Uint8Array(this.#size);
    let at = 0;
    for (const chunk of this.#chunks) {
      all.set(chunk, at);
      at += chunk.length;
    }
    return all;
  }
}
