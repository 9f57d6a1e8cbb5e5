import type { ErrorReason } from "./api.js";

/** The controller's reasons, and the client's own two. */
export type Reason = ErrorReason | "INVALID_CONFIG" | "UNAVAILABLE";

/** A failed call. Match on `reason`: the message is for a person or a model, and may change. */
export class SandgateError extends Error {
  override readonly name = "SandgateError";
  /** Names the call in the controller's logs. */
  declare requestId?: string;
  /** Set if the failure may pass: how long to wait. The client has already tried again. */
  declare retryAfterMs?: number;
  /** From the transfer of a tree: every entry that failed. The others have arrived. */
  declare failures?: SandgateError[];

  constructor(
    readonly reason: Reason,
    message: string,
    readonly metadata: Record<string, string> = {},
  ) {
    super(message);
  }
}

export function hasReason(error: unknown, ...reasons: Reason[]): error is SandgateError {
  return error instanceof SandgateError && reasons.includes(error.reason);
}
