// Finds and reads client.toml, and the certificates that it names.

import { readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, isAbsolute, sep } from "node:path";
import { createSecureContext, type SecureContext } from "node:tls";
import { SandgateError } from "./errors.js";

const MAX_FILE_BYTES = 1 << 20;
const KEYS = ["endpoint", "ca", "cert", "key", "server_name"];
const ENDPOINT = /^(?:https:\/\/)?(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d{1,5})\/?$/i;
// The file has only top-level strings of one line and a number, so this much of TOML reads it.
const STRING = String.raw`"(?:[^"\\]|\\.)*"|'[^']*'`;
const PAIR = String.raw`([\w-]+|${STRING})[ \t]*=[ \t]*(${STRING}|[1-9]\d*)[ \t]*`;
const LINE = new RegExp(String.raw`^[ \t]*(?:${PAIR})?(?:#.*)?$`, "s");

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
  const table = new Map<string, string | number>();
  for (const [index, line] of source.split(/\r?\n/).entries()) {
    const fail = (problem: string): never => {
      throw new Error(`line ${index + 1}: ${problem}`);
    };
    const parse = (token: string) => {
      try {
        return token.startsWith("'") ? token.slice(1, -1) : JSON.parse(token);
      } catch {
        return fail("a bad escape; put a path with backslashes in single quotes");
      }
    };
    const [, key, value] = LINE.exec(line) ?? fail('expected `key = "value"`, on one line');
    if (!key || !value) continue;
    const name = /^["']/.test(key) ? parse(key) : key;
    if (table.has(name)) fail(`${key} is given twice`);
    table.set(name, parse(value));
  }
  return table;
}

/** Unlike `path.resolve`, it leaves `..` to the system, which follows links first. */
function within(directory: string, path: string): string {
  if (path.startsWith("~/")) return homedir() + path.slice(1);
  return isAbsolute(path) ? path : directory + sep + path;
}

function readText(path: string): string {
  const info = statSync(path);
  if (!info.isFile()) throw new Error(`${path} is not a regular file`);
  if (info.size > MAX_FILE_BYTES) throw new Error(`${path} is larger than ${MAX_FILE_BYTES} bytes`);
  return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path));
}

function explained<T>(path: string, remedy: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    const message = `${path}: ${(error as Error).message}. ${remedy}`;
    throw new SandgateError("INVALID_CONFIG", message, { path });
  }
}
