// Builds an image. The controller decides what a .dockerignore leaves out.

import { createReadStream } from "node:fs";
import * as fs from "node:fs/promises";
import { resolve } from "node:path";
import { buffer } from "node:stream/consumers";
import type * as api from "./api.js";
import { PIECE_BYTES } from "./bytes.js";
import type { Input } from "./codec.js";
import type { CallOptions, Connection, Request } from "./connection.js";
import { hasReason } from "./errors.js";
import { join, partsOf } from "./transfers.js";

const MAX_UPLOADS = 3;
// Of a Dockerfile or a .dockerignore, no more is read. The controller refuses less than this.
const MAX_FILE_BYTES = 300 << 10;
// So many paths of any length fit a request.
const PATHS_PER_REQUEST = 150;

export interface BuildOptions
  extends CallOptions, Omit<Request<"Builds/BuildImage">, "contextId" | "dockerfile"> {
  /** A path, relative to the context or absolute. It may lie outside. Default: `Dockerfile`. */
  dockerfile?: string;
  /** Gets each piece of the log. */
  onLog?: (text: string) => void;
}

/** `image` goes into a spec. With `cached`, it existed and nothing was built. */
export type BuiltImage = api.Snapshot & { cached: boolean };

export async function build(connection: Connection, context: string, options: BuildOptions) {
  const { dockerfile: name = "Dockerfile", onLog, signal, ...fields } = options;
  const path = resolve(context, name);
  const dockerfile = await read(path);
  const dockerignore =
    (await read(`${path}.dockerignore`).catch(ifAbsent)) ??
    (await read(resolve(context, ".dockerignore")).catch(ifAbsent));
  const root = Buffer.from(context);
  const headers = await wantedEntries(connection, root, dockerignore, { signal });

  async function* requests(): AsyncGenerator<Request<"Builds/PutBuildContext">> {
    yield { dockerignore };
    for (const header of headers) {
      const local = join(root, header.relativePath);
      const data =
        header.kind === "file" ? createReadStream(local, { highWaterMark: PIECE_BYTES }) : [];
      for await (const part of partsOf(header, data)) yield { parts: [part] };
    }
  }
  for (let uploads = 1; ; uploads++) {
    const { contextId } = await connection.call("Builds/PutBuildContext", requests, { signal });
    const request = { ...fields, contextId, dockerfile };
    try {
      let result!: BuiltImage;
      for await (const event of connection.stream("Builds/BuildImage", request, { signal })) {
        if (event.log) onLog?.(event.log);
        if (event.built) result = { ...event.built.snapshot!, cached: event.built.cached };
      }
      return result;
    } catch (error) {
      if (!hasReason(error, "BUILD_CONTEXT_NOT_FOUND") || uploads === MAX_UPLOADS) throw error;
    }
  }
}

/** It never opens a directory that is ignored. Pipes, sockets and devices are left out. */
async function wantedEntries(
  connection: Connection,
  root: Buffer,
  dockerignore: Buffer | undefined,
  options: CallOptions,
) {
  const headers: (Input<api.EntryHeader> & { relativePath: Buffer })[] = [];
  const pending = await fs.readdir(root, "buffer");
  while (pending.length) {
    const paths = pending.splice(-PATHS_PER_REQUEST);
    const request = { dockerignore, paths };
    const { wanted } = await connection.call("Builds/FilterBuildContext", request, options);
    for (const relativePath of paths.filter((_, index) => wanted[index])) {
      const local = join(root, relativePath);
      const info = await fs.lstat(local);
      const header = { relativePath, mode: info.mode & 0o7777 };
      if (info.isFile()) headers.push({ ...header, kind: "file" });
      if (info.isSymbolicLink()) {
        headers.push({
          ...header,
          kind: "symlink",
          linkTarget: await fs.readlink(local, "buffer"),
        });
      }
      if (!info.isDirectory()) continue;
      headers.push({ ...header, kind: "directory" });
      for (const name of await fs.readdir(local, "buffer")) pending.push(join(relativePath, name));
    }
  }
  return headers;
}

function read(path: string): Promise<Buffer> {
  return buffer(createReadStream(path, { end: MAX_FILE_BYTES }));
}

function ifAbsent(error: NodeJS.ErrnoException): undefined {
  if (error.code !== "ENOENT") throw error;
}
