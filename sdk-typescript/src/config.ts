// Finds and reads client.toml, and the certificates that it names.

import { closeSync, openSync, readSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, isAbsolute, sep } from "node:path";
import { createSecureContext, type SecureContext } from "node:tls";
import { SandgateError } from "./errors.js";

const MAX_FILE_BYTES = 1 << 20;
const KEYS = ["endpoint", "ca", "cert", "key", "server_name"];
const ENDPOINT = /^(?:https:\/\/)?(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d{1,5})\/?$/i;
// The file has only top-level strings and a number, so this much of TOML reads all of it.
const STRING = String.raw`"(?:[^"\\\n]|\\.)*"|'[^'\n]*'`;
const LONG_STRING = String.raw`"""(?:[^"\\]|\\[^]|""?(?!"))*"{3,5}|'''(?:[^']|''?(?!'))*'{3,5}`;
const VALUE = String.raw`${LONG_STRING}|${STRING}|\+?[1-9]\d*`;
const PAIR = String.raw`([\w-]+|${STRING})[ \t]*=[ \t]*(${VALUE})[ \t]*`;
const LINE = String.raw`[ \t]*(?:${PAIR})?(?:#[^\n]*)?\n`;
const ESCAPE = /\\(?:u([\da-fA-F]{4})|U([\da-fA-F]{8})|([btnfr"\\])|([ \t]*\n[ \t\n]*)|)/g;

export type Config = ReturnType<typeof loadConfig>;
export type Credentials = { pem: string; context: SecureContext };

export function loadConfig(given?: string) {
  const { SANDGATE_CONFIG, XDG_STATE_HOME = "" } = process.env;
  const state = isAbsolute(XDG_STATE_HOME) ? XDG_STATE_HOME : `${homedir()}/.local/state`;
  const path = within(process.cwd(), given || SANDGATE_CONFIG || `${state}/sandgate/client.toml`);
  const remedy = "`sandgate-controller serve` writes a client.toml; SANDGATE_CONFIG names another";
  return explained(path, remedy, () => {
    const table = parseToml(readText(path));
    const version = table.get("version") ?? 1;
    if (typeof version !== "number") throw new Error("`version` must be a number with no quotes");
    if (version !== 1) throw new Error(`version ${version} is unknown; upgrade this package`);
    const unknown = [...table.keys()].find((key) => key !== "version" && !KEYS.includes(key));
    if (unknown !== undefined) throw new Error(`unknown key \`${unknown}\`; the keys are ${KEYS}`);
    const text = (key: string): string => {
      const value = table.get(key);
      if (value && typeof value === "string") return value;
      throw new Error(`\`${key}\` ${table.has(key) ? "must be a non-empty string" : "is missing"}`);
    };
    const [, ipv6, name, digits] = ENDPOINT.exec(text("endpoint").trim()) ?? [];
    const [host, port] = [ipv6 ?? name, Number(digits)];
    if (!host || !port || port > 65535)
      throw new Error("`endpoint` must be HOST:PORT (always TLS)");
    const endpoint = `${ipv6 ? `[${host}]` : host}:${port}`;
    const serverName = table.has("server_name") ? text("server_name") : host;
    const files = ["ca", "cert", "key"].map((key) => within(dirname(path), text(key)));
    return { path, endpoint, host, port, serverName, files };
  });
}

export function loadCredentials({ path, files }: Config): Credentials {
  const remedy =
    "`ca`, `cert` and `key` must name the PEM files of one `sandgate-controller issue`";
  return explained(path, remedy, () => {
    const [ca, cert, key] = files.map((file) => {
      const pem = readText(file);
      if (!pem.includes("-----BEGIN ")) throw new Error(`${file} is not PEM`);
      return pem;
    });
    return { pem: `${ca}${cert}`, context: createSecureContext({ ca, cert, key }) };
  });
}

function parseToml(source: string): Map<string, string | number> {
  const [text, line] = [`${source.replaceAll("\r\n", "\n")}\n`, new RegExp(LINE, "y")];
  const table = new Map<string, string | number>();
  for (let start = 0; start < text.length; start = line.lastIndex) {
    const fail = (problem: string): never => {
      throw new Error(`line ${text.slice(0, start).split("\n").length}: ${problem}`);
    };
    const unquote = (token: string): string => {
      const [, quote = "", body = token] = /^("""|'''|"|')\n?([^]*)\1$/.exec(token) ?? [];
      if (!quote.startsWith('"')) return body;
      return body.replace(ESCAPE, (escape, short, long, simple, lineEnd) => {
        if (short ?? long) return String.fromCodePoint(parseInt(short ?? long, 16));
        if (simple) return JSON.parse(`"${escape}"`);
        return lineEnd ? "" : fail("a bad escape; put a path with backslashes in single quotes");
      });
    };
    const [, key, value] = line.exec(text) ?? fail('expected `key = "value"`');
    if (!key || !value) continue;
    if (table.has(unquote(key))) fail(`${key} is given twice`);
    table.set(unquote(key), /^["']/.test(value) ? unquote(value) : Number(value));
  }
  return table;
}

/** Unlike `path.resolve`, it leaves `..` to the system, which follows links first. */
function within(directory: string, path: string): string {
  return isAbsolute(path) ? path : directory + sep + path;
}

function readText(path: string): string {
  const [buffer, file] = [Buffer.allocUnsafe(MAX_FILE_BYTES + 1), openSync(path, "r")];
  try {
    let size = 0;
    for (let count; (count = readSync(file, buffer, size, buffer.length - size, null)); )
      size += count;
    if (size > MAX_FILE_BYTES) throw new Error(`${path} is larger than ${MAX_FILE_BYTES} bytes`);
    return new TextDecoder("utf-8", { fatal: true }).decode(buffer.subarray(0, size));
  } finally {
    closeSync(file);
  }
}

function explained<T>(path: string, remedy: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    const message = `${path}: ${(error as Error).message}. ${remedy}`;
    throw new SandgateError("INVALID_CONFIG", message, { path });
  }
}
