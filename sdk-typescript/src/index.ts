/// <reference lib="esnext.disposable" preserve="true" />

export type * as api from "./api.js";
export type { BuildOptions, BuiltImage } from "./build.js";
export { Client, type SandboxSpec } from "./client.js";
export type { CallOptions, ClientOptions } from "./connection.js";
export { SandgateError, type Reason } from "./errors.js";
export type { CodeOptions, CodeResult, Command, ExecOptions, ExecResult } from "./command.js";
export type { Exit, ProcessEvent, SpawnOptions } from "./command.js";
export type { Data } from "./bytes.js";
export type { FileOptions } from "./transfers.js";
export type { Process } from "./process.js";
export type { ManagedSandbox, Sandbox } from "./sandbox.js";
