import assert from "node:assert/strict";
import { test } from "node:test";
import { frames } from "../dist/session.js";
import { noise, seededBelow } from "./setup.js";

test("prop_frames_are_the_same_however_the_bytes_are_split", async () => {
  const below = seededBelow(100_000);
  for (let round = 0; round < 200; round++) {
    const sent = Array.from({ length: below(5) }, () => {
      const length = below(20);
      return Buffer.from([below(3), 0, 0, 0, length, ...noise(length)]);
    });
    // The last frame is unfinished, and must not be given.
    const all = Buffer.concat([...sent, Buffer.of(0, 0, 0, 0, 2, 1).subarray(0, below(7))]);
    const [chunks, received] = [[], []];
    for (let at = 0; at < all.length; ) chunks.push(all.subarray(at, (at += 1 + below(40))));
    for await (const frame of frames(chunks)) received.push(frame);
    assert.deepEqual(received, sent);
  }
});
