// Converts between the types of api.ts and protobuf's JSON.

import { enums, messages, type Field } from "./api.js";
import { toBuffer } from "./bytes.js";

/** A message as a caller writes it: any field may be left out. */
export type Input<T> = T extends Uint8Array | Date | string | number | boolean
  ? T
  : T extends (infer Item)[]
    ? readonly Input<Item>[]
    : { [Key in keyof T]?: Input<T[Key]> };

export function encode(type: string, value: any): unknown {
  if (value === undefined || value === null) return undefined;
  if (type === "bytes") return toBuffer(value).toString("base64");
  if (type === "duration") return `${(value / 1000).toFixed(6)}s`;
  // JSON would turn NaN into null, which asks for the default.
  if (typeof value === "number" && !Number.isFinite(value)) return String(value);
  const [names, fields] = [enums[type], messages[type]];
  if (names) return Object.keys(names).find((name) => names[name] === value) ?? value;
  if (!fields || typeof value !== "object") return value;
  // What does not fit the schema is sent as it is, and the controller's refusal names it.
  const entries = Object.entries(value).map(([key, item]) => {
    const field = fields[key];
    return field ? [field[0], convert(field, item, encode)] : [key, item];
  });
  return Object.fromEntries(entries);
}

export function decode(type: string, json: any): any {
  if (json === undefined) return undefined;
  // A copy, since a small Buffer shares its memory with others.
  if (type === "bytes") return new Uint8Array(Buffer.from(json, "base64"));
  if (type === "number") return Number(json);
  // Multiplying by 1000 would turn "64.855s" into 64855.00000000001.
  if (type === "duration") return Number(json.replace("s", "e3"));
  if (type === "timestamp") return new Date(json);
  const [names, fields] = [enums[type], messages[type]];
  if (names) return names[json] ?? json;
  if (!fields) return json;
  const entries = Object.entries(fields).map(([key, field]) => {
    return [key, convert(field, json[field[0]] ?? defaultOf(field), decode)];
  });
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

function convert([, type, label]: Field, value: any, one: typeof decode): unknown {
  if (label === "repeated" && Array.isArray(value)) return value.map((item) => one(type, item));
  if (label !== "map" || typeof value !== "object" || !value) return one(type, value);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, one(type, item)]));
}

function defaultOf([, type, label]: Field): unknown {
  const plain = type === "boolean" ? false : type === "number" ? 0 : "";
  return { plain, optional: undefined, repeated: [], map: {} }[label];
}
