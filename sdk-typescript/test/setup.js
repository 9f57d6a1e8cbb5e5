// tests/polyglot/test_typescript.py runs these tests, with a controller and an image.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, SandgateError } from "sandgate";

export const image = process.env.SANDGATE_TEST_IMAGE;
export const client = new Client();

/** A sandbox for all tests of a file. */
export async function sharedSandbox(spec) {
  const sandbox = await client.create({ image, ...spec });
  after(() => sandbox.destroy());
  return sandbox;
}

export const bytes = (text) => new TextEncoder().encode(text);

/** Bytes in which a lost or repeated stretch shows. */
export function noise(size) {
  return new Uint8Array(createHash("shake256", { outputLength: size }).update("seed").digest());
}

/** Gives a function that draws a seeded number below a limit of at most 256, `count` times. */
export function seededBelow(count) {
  const random = noise(count).values();
  return (limit) => random.next().value % limit;
}

/** As `deepEqual`, without a diff of megabytes. */
export function assertSame(received, expected) {
  assert.ok(Buffer.compare(received, expected) === 0, `${received.length} bytes, which differ`);
}

export async function failure(promise, reason) {
  const error = await promise.then(
    () => assert.fail(`no ${reason}`),
    (error) => error,
  );
  assert.ok(error instanceof SandgateError, error);
  assert.equal(error.reason, reason, error.message);
  return error;
}

/** It gives up sooner than a command's grace would end the command. */
export async function eventually(check) {
  for (const deadline = Date.now() + 40_000; Date.now() < deadline; await sleep(20)) {
    const found = await check();
    if (found) return found;
  }
  assert.fail(`never true: ${check}`);
}
