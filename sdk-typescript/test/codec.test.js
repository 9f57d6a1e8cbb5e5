import assert from "node:assert/strict";
import { test } from "node:test";
import { enums, messages } from "../dist/api.js";
import { decode, encode } from "../dist/codec.js";
import { seededBelow } from "./setup.js";

const TEXTS = ["", "a", "é\n\0", "😀", "constructor", "__proto__", "toString"];
const NUMBERS = [0, 1, -1, 0.5, 2 ** 32, Number.MAX_SAFE_INTEGER, Infinity, NaN];

const below = seededBelow(2_000_000);
const choose = (items) => items[below(items.length)];
const some = (make) => Array.from({ length: below(3) }, make);

function valueOf(type) {
  if (type === "string") return choose(TEXTS);
  if (type === "number") return choose(NUMBERS);
  if (type === "boolean") return below(2) === 1;
  if (type === "bytes") return Uint8Array.from(some(() => below(256)));
  if (type === "duration") return below(256) * 256 + below(256);
  if (type === "timestamp") return new Date(below(256) * 1e10 + below(256));
  if (enums[type]) return choose(Object.values(enums[type]));
  const fields = Object.entries(messages[type]).flatMap(([key, [, item, label]]) => {
    const one = () => valueOf(item);
    if (label === "repeated") return [[key, some(one)]];
    if (label === "map") return [[key, Object.fromEntries(some(() => [choose(TEXTS), one()]))]];
    return label === "optional" && below(2) ? [] : [[key, one()]];
  });
  return Object.fromEntries(fields);
}

test("prop_every_message_is_the_same_after_its_way_through_json", () => {
  for (const type of Object.keys(messages)) {
    for (let round = 0; round < 30; round++) {
      const sent = valueOf(type);
      assert.deepEqual(decode(type, JSON.parse(JSON.stringify(encode(type, sent)))), sent);
    }
  }
});
