// Generated from proto/sandgate/v1 by scripts/generate_api.py. Do not edit.

/** A field's name in JSON, its type, and its label. A `plain` field has its default if unset. */
export type Field = [name: string, type: string, label: "plain" | "optional" | "repeated" | "map"];

export interface DelegateRequest {
  sandboxId: string;
  /** Not empty. Each must be held by the caller, and act on one sandbox. */
  capabilities: Capability[];
  /** Required. A narrowed token ends no later than its parent. */
  ttlMs?: number;
  /**
   * The users, beside the sandbox's default one, that calls with the token may name. Each is
   * compared as text with a call's `user`. At most 16.
   */
  users: string[];
}

export interface DelegateResponse {
  token: string;
  expiresAt?: Date;
}

export interface WhoAmIRequest {
}

export interface WhoAmIResponse {
  /** The certificate's identity. */
  identity: string;
  administrator: boolean;
  capabilities: Capability[];
  certificateExpiresAt?: Date;
  controllerVersion: string;
  /** Set if the call carried a token. */
  token?: TokenScope;
  /** Names the certificate's key: the first 32 hex digits of the SHA-256 of its SubjectPublicKeyInfo. */
  keyId: string;
  /** The caller sees every owner's sandboxes: it is an administrator, or has the policy's `view_all`. */
  viewAll: boolean;
}

export interface TokenScope {
  issuer: string;
  sandboxId: string;
  expiresAt?: Date;
  /** The token's sandbox, so that its holder needs no `inspect`. Unset if the sandbox is gone. */
  sandbox?: Sandbox;
  users: string[];
}

export interface RevokeTokenRequest {
  /** The token. With the capability `revoke`, also its id, as the audit log has it. */
  token: string;
}

export interface RevokeTokenResponse {
  revocation?: Revocation;
}

/** Give `certificate` or `identity`. */
export interface RevokeCertificatesRequest {
  /** In PEM. Every certificate that has its identity and its key is revoked. */
  certificate: string;
  identity: string;
  /** With `identity`: revokes only the certificates that have this key. */
  keyId: string;
  /** Needed to revoke the certificate that makes this call. */
  force: boolean;
}

export interface RevokeCertificatesResponse {
  revocation?: Revocation;
}

export interface ListRevocationsRequest {
  pageToken: string;
}

export interface ListRevocationsResponse {
  revocations: Revocation[];
  /** Empty on the last page. */
  nextPageToken: string;
}

export interface DeleteRevocationRequest {
  id: string;
}

export interface DeleteRevocationResponse {
  /** Unset if there was no such revocation. */
  revocation?: Revocation;
}

/** Revokes a token if `token_id` is set, else a key if `key_id` is set, else the whole identity. */
export interface Revocation {
  id: string;
  /** The certificates' identity, or the token's issuer. Empty for a token that was named by its id. */
  identity: string;
  keyId: string;
  tokenId: string;
  revokedBy: string;
  revokedAt?: Date;
  /** When the token expires, and its revocation is no longer needed. Unset for certificates. */
  expiresAt?: Date;
}

export interface FilterBuildContextRequest {
  /** The content of the `.dockerignore`. At most 64 KiB. */
  dockerignore: Uint8Array;
  /** Below the folder, with `/` between names. The request may have up to 1 MiB. */
  paths: Uint8Array[];
}

export interface FilterBuildContextResponse {
  /** For each path: false if the build uses neither it nor anything below it. */
  wanted: boolean[];
}

/** Keep each message near 256 KiB; small files can share one. */
export interface PutBuildContextRequest {
  /** Read from the first message. The entries that it leaves out are dropped. */
  dockerignore: Uint8Array;
  /** Each entry is named by `relative_path`, and comes after its directory. */
  parts: EntryPart[];
}

export interface PutBuildContextResponse {
  contextId: string;
}

export interface BuildImageRequest {
  contextId: string;
  /** The content of the Dockerfile, in UTF-8. At most 256 KiB. */
  dockerfile: Uint8Array;
  /** The values of ARG. At most 32 KiB in all, with no line break. They reach no log. */
  buildArgs: Record<string, string>;
  /** The stage to build. Default: the last. */
  target: string;
  /**
   * The network of RUN, as a spec's `network_mode`. Default: `default` for an administrator, and
   * `none` for others.
   */
  network: string;
  /** Such as `linux/arm64`. Default: the engine's. */
  platform: string;
  /** For pulls and steps, without the wait for other builds. Default: an hour. At most six. */
  timeoutMs?: number;
  /** Runs every step again. The result replaces the image that the same content gave before. */
  noCache: boolean;
}

export interface BuildImageResponse {
  /** A piece of the build's log. It may end within a line. */
  log?: string;
  /** The last message. */
  built?: BuiltImage;
}

export interface BuiltImage {
  /** Its `image` goes into a spec. */
  snapshot?: Snapshot;
  /** The image existed, and nothing was built. */
  cached: boolean;
}

/** A group of verbs that a policy or a token can grant. */
export type Capability =
  | "create"
  | "inspect"
  | "control"
  | "destroy"
  | "adopt"
  | "snapshot"
  | "exec"
  | "files.read"
  | "files.write"
  | "forward"
  | "delegate"
  | "authenticated"
  | "update"
  | "build"
  | "revoke"
  | "history";

/**
 * Python code that runs in a context: an interpreter that keeps its variables between cells.
 *
 * A cell is a command. Run and Exec start it, Attach follows it, and Signal cancels it. The
 * cells of one context run in the order of their arrival, and a cell's `timeout` includes its
 * wait. A timeout or a cancel raises KeyboardInterrupt in the cell. If the cell has not ended
 * 5 s later, its interpreter is killed.
 */
export interface Cell {
  code: string;
  /**
   * Up to 64 of `A-Z a-z 0-9 _ . -`. Default: `default`. Each `user` has its own contexts, and a
   * sandbox has at most 16 in all.
   */
  context: string;
  /**
   * Python 3.8 or newer, as a name in `PATH` or a path. Default: `python3`. The first cell of a
   * context chooses this, and the request's `cwd` and `env`. A later cell leaves each out, or
   * repeats it.
   */
  interpreter: string;
  /**
   * A result that would take the cell's results past this size is left out. The default and the
   * largest value is 8 MiB for Exec, and for Run what `max_output_bytes` leaves of 3 MiB.
   */
  maxResultBytes?: number;
}

/**
 * One thing that a cell shows, in each of its formats: an argument of `display()`, a matplotlib
 * figure, or the value of the cell's last expression. At most 2 MiB.
 */
export interface CellResult {
  /** It counts as one byte of the cell's output. */
  offset: number;
  /** By MIME type. `text/plain` is the object's `repr`, which loses its middle past 1 MiB. */
  text: Record<string, string>;
  /** By MIME type, such as `image/png`. */
  binary: Record<string, Uint8Array>;
  /** It is the value of the last expression. */
  isValue: boolean;
  /** The MIME types that did not fit. */
  leftOut: string[];
}

/** Why a cell failed. It is the last event before the exit of each cell that did. */
export interface CellError {
  /** It counts as one byte of the cell's output. */
  offset: number;
  /**
   * The exception's class. Or `StateLost` if the interpreter ended during the cell, or `NotRun`
   * if the cell never began.
   */
  name: string;
  /** This and `traceback` lose their middle past 32 KiB. */
  message: string;
  /** As Python prints it, without the frames of installed libraries. */
  traceback: string;
}

export interface CellExit {
  /** Counts the cells of this interpreter from 1. 0 if the cell never began. */
  number: number;
  /** The interpreter ended, with its variables and all that it started. The next cell gets a new one. */
  stateLost: boolean;
  /** The context's interpreter had ended since the last cell, so this cell got a new one. */
  restarted: boolean;
  /** How many results went past `max_result_bytes`. */
  resultsLeftOut: number;
}

export interface ListContextsRequest {
  sandboxId: string;
}

export interface ListContextsResponse {
  contexts: ContextInfo[];
}

export interface ContextInfo {
  name: string;
  /** As the cells name it. Empty for the sandbox's default user. */
  user: string;
  interpreter: string;
  /** As seen in the sandbox. 0 if the interpreter has ended. */
  pid: number;
  /** How many of its cells run or wait. */
  pendingCells: number;
  createdAt?: Date;
}

export interface ResetContextRequest {
  sandboxId: string;
  /** Default: `default`. */
  context: string;
  user: string;
  /** As for Signal. */
  requestId: string;
  bootId: string;
}

export interface ResetContextResponse {
}

/**
 * Why a call failed. Each error is a `google.rpc.Status` with an `ErrorInfo` whose domain
 * is `sandgate` and whose reason is one of these names without `ERROR_REASON_`. Its
 * message gives cause and remedy. The response header `x-request-id` names the call in
 * the controller's logs.
 *
 * An error that may pass has a `RetryInfo`, and a failure of the connection has no `ErrorInfo`.
 * After either, wait, and send the same request again. That is safe for every request that has
 * its ids: see the fields of Exec, Run, Signal, WriteStdin, ResetContext, EditFile, MovePath,
 * RemovePath, CreateSandbox and SnapshotSandbox. The other requests need none.
 */
export type ErrorReason =
  | "INVALID_ARGUMENT"
  | "UNAUTHENTICATED"
  | "INVALID_TOKEN"
  | "CAPABILITY_MISSING"
  | "POLICY_DENIED"
  | "QUOTA_EXCEEDED"
  | "OVERLOADED"
  | "LIMIT_EXCEEDED"
  | "SANDBOX_NOT_FOUND"
  | "SANDBOX_NOT_RUNNING"
  | "NAME_IN_USE"
  | "SPEC_MISMATCH"
  | "IMAGE_NOT_FOUND"
  | "SNAPSHOT_NOT_FOUND"
  | "CONTAINER_NOT_FOUND"
  | "UNSUPPORTED"
  | "NOT_ENFORCED"
  | "START_FAILED"
  | "ENGINE_UNAVAILABLE"
  | "ENGINE_ERROR"
  | "GUEST_UNREACHABLE"
  | "NODE_LOST"
  | "GUEST_PROTOCOL"
  | "SHUTTING_DOWN"
  | "PROCESS_NOT_FOUND"
  | "SPAWN_FAILED"
  | "STDIN_CLOSED"
  | "NO_TERMINAL"
  | "PORT_UNREACHABLE"
  | "FILE_NOT_FOUND"
  | "FILE_PERMISSION_DENIED"
  | "IS_DIRECTORY"
  | "NOT_A_DIRECTORY"
  | "NOT_A_FILE"
  | "NOT_TEXT"
  | "FILE_TOO_LARGE"
  | "NO_SPACE"
  | "FILE_IO"
  | "TEXT_NOT_FOUND"
  | "TEXT_AMBIGUOUS"
  | "OFFSET_OUT_OF_RANGE"
  | "INVALID_PATTERN"
  | "INTERNAL"
  | "SNAPSHOT_IN_USE"
  | "OUTCOME_UNKNOWN"
  | "USER_NOT_ALLOWED"
  | "BUILD_FAILED"
  | "BUILD_TIMED_OUT"
  | "BUILD_CONTEXT_NOT_FOUND"
  | "NOT_READY"
  | "REVOCATIONS_UNREADABLE";

/** The type of a file. */
export type FileKind =
  | "file"
  | "directory"
  | "symlink"
  | "other";

/** Why a search's result is not whole. Unspecified means that it is. */
export type Truncation =
  | "budget"
  | "unreadable";

export interface FileInfo {
  /** Bytes of a name that are not UTF-8 show as U+FFFD. */
  path: string;
  kind?: FileKind;
  size: number;
  /** Permission bits, such as 0644. */
  mode: number;
  uid: number;
  gid: number;
  modifiedAt?: Date;
  /** For a link. */
  linkTarget: string;
  /** For a link: the type of what it finally points to. Unspecified if that does not exist. */
  targetKind?: FileKind;
}

/** The failure of one entry of a transfer. */
export interface FileError {
  reason?: ErrorReason;
  message: string;
}

export interface ReadFileRequest {
  sandboxId: string;
  path: string;
  /** An offset past the end of the file gives no data. */
  offset: number;
  /**
   * The most bytes to read, up to 3 MiB. Default: to the end of the file, and FILE_TOO_LARGE if
   * that is more than 3 MiB.
   */
  length?: number;
  user: string;
}

export interface ReadFileResponse {
  /** Shorter than `length` only at the end of the file. */
  data: Uint8Array;
  /** The whole file's size when it was opened. */
  size: number;
}

export interface WriteFileRequest {
  sandboxId: string;
  path: string;
  data: Uint8Array;
  /** Permission bits. The default keeps an existing file's mode, and gives a new file 0644. */
  mode?: number;
  user: string;
}

export interface WriteFileResponse {
  /** The write was not atomic: see PutFilesResponse. */
  writtenInPlace: boolean;
}

/** Keep each message near 256 KiB. */
export interface PutArchiveRequest {
  /** Read from the first message, as is `path`. */
  sandboxId: string;
  /** The directory to unpack into, which is made if it is missing. The entry `.` stands for it. */
  path: string;
  /** The next bytes of the archive. */
  data: Uint8Array;
  /** Read from the first message. */
  user: string;
}

export interface PutArchiveResponse {
  /** How many entries were written. */
  written: number;
  /** The others, in order. A call with more than 10,000 of them fails as a whole. */
  failures: ArchiveFailure[];
  /** As in PutFilesResponse. */
  writtenInPlace: number;
}

/** An entry of an archive that could not be written or read. */
export interface ArchiveFailure {
  /** The entry's name in the archive. */
  name: Uint8Array;
  error?: FileError;
}

export interface GetArchiveRequest {
  sandboxId: string;
  /** A link named here is followed. If this path cannot be read, the call fails. */
  path: string;
  user: string;
}

export interface GetArchiveResponse {
  /** The next bytes of the archive. */
  data: Uint8Array;
  /**
   * Entries that are left out. A large file that fails or shrinks while it is read is already in
   * the archive: it is padded with zeros, and named here before the padding. Discard that file.
   */
  failures: ArchiveFailure[];
}

/** Begins an entry of a transfer. */
export interface EntryHeader {
  /** In PutFiles, where to write. In GetFiles, the path as it was asked for. */
  path: string;
  /**
   * For an entry of a tree: its place below `path`, with `/` between names. Bytes, since a
   * Linux name need not be UTF-8. Empty for `path` itself. A directory comes before its content.
   */
  relativePath: Uint8Array;
  /** In PutFiles the default is a file. */
  kind?: FileKind;
  /**
   * Permission bits. In PutFiles the default keeps an existing file's mode, and gives a
   * new file 0644 and a new directory 0755. An existing directory at `path` keeps its mode.
   */
  mode?: number;
  /** For a link. */
  linkTarget: Uint8Array;
  /** In GetFiles, the file's size when it was opened. For progress only. */
  size: number;
  /** In GetFiles, the position of `path` in the request. */
  index: number;
}

/** An entry travels as one or more parts: the first has `header` and the last has `last`. */
export interface EntryPart {
  header?: EntryHeader;
  data: Uint8Array;
  last: boolean;
  /** On a last part: the entry failed, and its data so far must be dropped. */
  error?: FileError;
}

/** Keep each message near 256 KiB; small files can share one. */
export interface PutFilesRequest {
  /** Read from the first message. */
  sandboxId: string;
  parts: EntryPart[];
  /** Read from the first message. */
  user: string;
}

export interface PutFilesResponse {
  /** How many entries were written. */
  written: number;
  /** The others, in order. A call with more than 10,000 of them fails as a whole. */
  failures: PutFailure[];
  /**
   * How many of the written files were overwritten in place, so that a reader could see a mix of
   * old and new content. That happens where a rename would lose the file's owner, hard links or
   * attributes, or is impossible, as at a mount. A guest of the first release always gives 0.
   */
  writtenInPlace: number;
}

export interface PutFailure {
  /** The entry's position in the stream, from 0. */
  index: number;
  error?: FileError;
}

export interface GetFilesRequest {
  sandboxId: string;
  /** A link named here is followed. */
  paths: string[];
  /** Send a directory with all below it, links as links. Otherwise a directory is a failure. */
  recursive: boolean;
  /** Skip this many bytes of each file. */
  offset: number;
  /** Send at most this many bytes of each file. Default: all. */
  length?: number;
  user: string;
}

export interface GetFilesResponse {
  parts: EntryPart[];
}

export interface StatRequest {
  sandboxId: string;
  path: string;
  /** Describe a link's target, not the link. */
  followLinks: boolean;
  user: string;
}

export interface StatResponse {
  info?: FileInfo;
}

export interface ListDirRequest {
  sandboxId: string;
  path: string;
  pageToken: Uint8Array;
  user: string;
}

export interface ListDirResponse {
  /** Each path is the request's, joined to the name. A page holds about 3 MiB. */
  entries: FileInfo[];
  /** Empty on the last page. */
  nextPageToken: Uint8Array;
}

export interface ReadTextRequest {
  sandboxId: string;
  path: string;
  /** How many lines to skip. */
  offset: number;
  /** How many lines to give. Default: 2000. Zero gives an empty page. */
  limit?: number;
  /** Appended to a page that is cut, within its 512,000 bytes. At most 1024 bytes. */
  cutNotice: string;
  user: string;
  /** Also read text that is not UTF-8, and show each byte that is not as its Latin-1 character. */
  latin1Fallback: boolean;
}

export interface ReadTextResponse {
  text?: TextPage;
  /** The whole of a media file (by its suffix) or of one that does not begin as UTF-8. */
  binary?: Uint8Array;
  /** The file has no bytes. */
  empty?: boolean;
}

/** LF, CRLF and a lone CR each end a line. */
export interface TextPage {
  /** The lines joined with LF, with none at the end. */
  text: string;
  /** From 1. Both are 0 in an empty page. */
  startLine: number;
  endLine: number;
  /** The offset of the next page. Unset at the end of the file. */
  nextOffset?: number;
  /** Set if the page reaches the end, or the file has at most 1 MiB. */
  totalLines?: number;
  /**
   * The page was cut at 512,000 bytes. The cut line is read again by the next page, unless
   * it was the first.
   */
  cut: boolean;
}

export interface GlobRequest {
  sandboxId: string;
  /**
   * `*`, `?`, `[a]`, `[!a]`, `{a,b}` and `**`. With no slash it matches a name at any
   * depth; with one, the path below `path`. Only a leading dot matches a leading dot.
   */
  pattern: string;
  /** Default: the working directory. */
  path: string;
  user: string;
}

export interface GlobResponse {
  /** Absolute paths, sorted. */
  matches: FileInfo[];
  truncation?: Truncation;
}

/** Hidden files are searched; `.git` and files that hold NUL are not. */
export interface GrepRequest {
  sandboxId: string;
  /** Literal and case-sensitive. */
  pattern: string;
  /** A file or a directory. Default: `.`, the working directory. */
  path: string;
  /** Search only the files that match this pattern. */
  glob: string;
  /** Over all files. Default: as many as fit in about 3 MiB. */
  maxCount?: number;
  user: string;
  /**
   * Leave out the directories with these names, at any depth below `path`. In a name, `*` stands
   * for any text and `?` for one character. At most 256 names of 255 bytes, with no `/`.
   */
  excludeDirs: string[];
  /**
   * Search directories named `.git` too. A sandbox of the first release cannot, and marks its
   * result TRUNCATION_UNREADABLE.
   */
  includeGit: boolean;
}

export interface GrepResponse {
  matches: GrepMatch[];
  truncation?: Truncation;
}

export interface GrepMatch {
  /** The request's path, joined to the file's place below it. */
  path: string;
  /** From 1. */
  line: number;
  text: string;
  /** The line is too long, and `text` is the part around the match. */
  cut: boolean;
}

export interface EditFileRequest {
  sandboxId: string;
  path: string;
  /**
   * Not empty. Tried as given, then with CRLF line ends, then with LF; `new_text` gets the
   * line ends of the form that matched.
   */
  oldText: string;
  newText: string;
  /** Otherwise several occurrences are an error. */
  replaceAll: boolean;
  /**
   * Any unique text of up to 64 bytes. With it and `boot_id`, the request is safe to send
   * again: it takes effect once, and each attempt gets the same answer.
   */
  requestId: string;
  /** The sandbox's `boot_id`. See OUTCOME_UNKNOWN. */
  bootId: string;
  user: string;
  /** Also edit text that is not UTF-8, as ReadText shows it. No other byte of the file changes. */
  latin1Fallback: boolean;
}

export interface EditFileResponse {
  occurrences: number;
  /** The write was not atomic: see PutFilesResponse. */
  writtenInPlace: boolean;
}

export interface MakeDirRequest {
  sandboxId: string;
  path: string;
  /** Permission bits for a new directory at `path`. Default: 0755. */
  mode?: number;
  user: string;
}

export interface MakeDirResponse {
}

export interface MovePathRequest {
  sandboxId: string;
  source: string;
  target: string;
  /** As in EditFileRequest. */
  requestId: string;
  bootId: string;
  user: string;
}

export interface MovePathResponse {
}

export interface RemovePathRequest {
  sandboxId: string;
  path: string;
  /** Needed for a directory that is not empty. */
  recursive: boolean;
  /**
   * Any unique text of up to 64 bytes. With it and `boot_id`, the request is safe to send
   * again: it takes effect once, and each attempt gets the same answer.
   */
  requestId: string;
  /** The sandbox's `boot_id`. See OUTCOME_UNKNOWN. */
  bootId: string;
  user: string;
}

export interface RemovePathResponse {
}

/** What an event is about. */
export type HistoryKind =
  | "gap"
  | "created"
  | "adopted"
  | "started"
  | "stopped"
  | "destroyed"
  | "extended"
  | "updated"
  | "snapshot"
  | "command"
  | "cell"
  | "file_written"
  | "file_moved"
  | "file_removed"
  | "directory_made"
  | "host_reached"
  | "host_refused"
  | "host_failed";

export interface ListHistoryRequest {
  /**
   * An id, else a name, else the start of an id. A name matches each sandbox that has had it.
   * With `/SERVICE` after it, that service of the last sandbox that matches.
   */
  sandbox: string;
  /** Only what this identity's calls did. */
  identity: string;
  /** Only this owner's sandboxes. */
  owner: string;
  since?: Date;
  newestFirst: boolean;
  /** Default 100, at most 1000. A page may be shorter. */
  pageSize: number;
  pageToken: string;
}

export interface ListHistoryResponse {
  events: HistoryEvent[];
  /** Empty on the last page. */
  nextPageToken: string;
}

/**
 * A field that does not apply to the kind is unset. Callers and sandboxes choose the commands,
 * paths and hosts, so treat them as untrusted text.
 */
export interface HistoryEvent {
  /** For a command, its start. For a gap, its end. */
  time?: Date;
  kind?: HistoryKind;
  sandboxId: string;
  sandboxName: string;
  owner: string;
  /** The certificate of the call that caused it. Empty if no call to this controller did. */
  identity: string;
  /** The token that the call carried. */
  tokenId: string;
  /** All of the fields below, as one line for people. Its wording may change. */
  summary: string;
  /** The user that the call named. */
  user: string;
  processId: string;
  /**
   * The first 4 KiB of the command, or of the cell's code. Empty unless the operator has turned
   * on `history.command_text`.
   */
  command: string;
  /** Unset while the command runs, and with `outcome_unknown`. */
  exit?: Exit;
  /** The controller never learned how the command ended, or whether the file was changed. */
  outcomeUnknown: boolean;
  /** As the call gave it. For a move, the source. */
  path: string;
  /**
   * Where a file was moved to, the host and port of a connection, the image of a new sandbox, or
   * the name of a snapshot.
   */
  target: string;
  /**
   * Why a sandbox stopped, such as `idle`; why a host was refused, such as `host_not_allowed`; or
   * the cause of a gap.
   */
  reason: string;
  /**
   * If not 0, the event stands for this many: the connections to one host in one minute, the files
   * of an upload after its first 100, or the events that a gap lacks.
   */
  count: number;
}

/** Ending the request stream half-closes the connection. */
export interface ForwardPortRequest {
  /** Read from the first message, as is `port`. */
  sandboxId: string;
  port: number;
  data: Uint8Array;
}

export interface ForwardPortResponse {
  data: Uint8Array;
  /** The server in the sandbox sends no more. It may still read. */
  eof: boolean;
}

/** Why output is left out. */
export type GapCause =
  | "output_cap"
  | "dropped"
  | "captured";

export interface ExecRequest {
  sandboxId: string;
  /** Run by the spec's `shell`. Set one of this, `argv` and `cell`. */
  command: string;
  /**
   * Run with no shell; the first is looked up in `PATH`. As in a shell, a program that is
   * missing gives exit code 127 and one that cannot be run gives 126, with the cause on stderr.
   */
  argv: string[];
  /** Default: the sandbox's working directory, against which a relative one resolves. */
  cwd: string;
  /** Added to the image's and the spec's variables. */
  env: Record<string, string>;
  /** Then all that the command started gets TERM, and KILL 2 s later. Default: none. */
  timeoutMs?: number;
  /** The command's first input. It is then closed, unless `keep_stdin_open` is set. */
  stdin: Uint8Array;
  /** More input follows through WriteStdin. Writer 0 goes on from the offset `len(stdin)`. */
  keepStdinOpen: boolean;
  /** Send stderr as stdout, in the order written. */
  mergeOutput: boolean;
  /** Run on a terminal of this size. Output is then merged. */
  terminal?: TerminalSize;
  /**
   * Send at most this much output: the head as it is written, then a gap and the tail when
   * the command ends. No UTF-8 character is split. Default: all of it.
   */
  maxOutputBytes?: number;
  /**
   * Up to 64 of `A-Z a-z 0-9 _ . -`. Default: generated. If the sandbox has a command with
   * this id, nothing is run and the call follows that command. An id that belongs to a
   * different command is INVALID_ARGUMENT.
   */
  processId: string;
  /**
   * How long the command lives on with no stream attached, before it is ended as by a
   * timeout. Default: not at all. At most ten minutes.
   */
  disconnectGraceMs?: number;
  /** The command runs on with no stream attached; its oldest output is then dropped. */
  detach: boolean;
  /** Keep large output in a file in the sandbox. Excludes `max_output_bytes` and `terminal`. */
  capture?: Capture;
  /**
   * The sandbox's `boot_id`. With it and a `process_id`, the request is safe to send again: the
   * command runs at most once. If the sandbox cannot tell whether it ran, as after a restart,
   * nothing is run, and the call fails with PROCESS_NOT_FOUND and the current `boot_id`.
   */
  bootId: string;
  /**
   * When Exec is sent again: the end of the last output or gap that the caller has. If it is
   * not 0, the command is never started.
   */
  outputOffset: number;
  /**
   * The caller shows the notes to a model or a person, so the note about a resume goes to this
   * command. Run then also makes `stdout` the text to show: output is merged, and each event's
   * `note` is inserted on lines of its own.
   */
  annotate: boolean;
  /**
   * `user`, `uid`, `user:group` or `uid:gid`. Default: the sandbox's. Any other needs the profile
   * `dev`, and is USER_NOT_ALLOWED without it.
   */
  user: string;
  /**
   * For what a model wrote: run `command` under bash, if the image has it and the spec's `shell`
   * is the default. The text is also kept out of the shell's arguments, so that `pkill -f` does
   * not match the command itself. Default: true under the profile `dev`, else false.
   */
  preferBash?: boolean;
  /** Excludes `stdin`, `keep_stdin_open`, `terminal` and `capture`. */
  cell?: Cell;
}

export interface RunResponse {
  stdout: Uint8Array;
  stderr: Uint8Array;
  /** Unset only if `error` is set. */
  exit?: Exit;
  /** Where output is left out. */
  gaps: Gap[];
  /**
   * Only with `annotate`: the sandbox failed after the command had written output, and sending
   * the request again would not help. This is the error's message, and `stdout` has the output.
   */
  error: string;
  results: CellResult[];
  cellError?: CellError;
}

export interface TerminalSize {
  rows: number;
  columns: number;
}

/**
 * Output is merged and held back until the command ends. If it fits `max_inline_bytes` it
 * is sent whole and no file is left. Otherwise the file is kept and a preview is sent: the
 * first five lines, a gap and the last five, at most 2000 bytes at each end. If the file
 * cannot be created, `max_inline_bytes` acts as `max_output_bytes` does.
 */
export interface Capture {
  path: string;
  maxInlineBytes: number;
  /** Output past this is dropped and the command runs on. Default: 10 MiB. */
  maxCaptureBytes?: number;
}

export interface ProcessEvent {
  started?: Started;
  stdout?: Output;
  stderr?: Output;
  gap?: Gap;
  exit?: Exit;
  result?: CellResult;
  cellError?: CellError;
  /**
   * Lines for a model to read at this place in the output. On a gap they say how much is left
   * out. On an exit they name each limit that the command hit, and a resume of the sandbox. On a
   * cell's error they are its traceback, and with `annotate` they give each result as text.
   */
  note: string;
}

export interface Started {
  processId: string;
  /** As seen in the sandbox; 0 for a cell, and if the program could not be run. */
  pid: number;
}

/** An offset counts the bytes of stdout, stderr and gaps together, in the order of the events. */
export interface Output {
  offset: number;
  data: Uint8Array;
}

/** Output that is left out. */
export interface Gap {
  offset: number;
  length: number;
  cause?: GapCause;
  /** For a capture's preview: how many whole lines are left out. */
  lines: number;
}

export interface Exit {
  /**
   * As a shell reports it: 128 + the signal if one ended the command. 1 for a cell that raised
   * an exception.
   */
  code: number;
  /** The signal that ended it, or 0. */
  signal: number;
  timedOut: boolean;
  /** The kernel killed it, or a process of it, at the memory limit. */
  outOfMemory: boolean;
  /**
   * Output was lost: to `max_output_bytes`, to `max_capture_bytes`, or because it had left
   * the replay buffer before this call could read it.
   */
  truncated: boolean;
  durationMs?: number;
  /** It failed, and the sandbox refused a new process or thread while it ran. */
  hitProcessLimit: boolean;
  /** It failed, and the working directory's disk is full. */
  diskFull: boolean;
  /** The output is in the capture's file, and the events held a preview. */
  captured: boolean;
  /** It was ended by Signal's `cancel`, or because no stream was attached. */
  cancelled: boolean;
  /** Set for a cell. */
  cell?: CellExit;
}

export interface AttachRequest {
  sandboxId: string;
  processId: string;
  /** The end of the last output or gap that the caller has. */
  offset: number;
  /**
   * Only look on. The stream does not slow the command, does not keep it alive, and is not
   * activity for the idle timeout. A slow reader gets gaps. An older guest ignores this.
   */
  passive: boolean;
}

export interface WriteStdinRequest {
  sandboxId: string;
  processId: string;
  /**
   * How much of this writer's input came before `data`. Bytes that the command already has
   * are skipped, which makes the request safe to send again. Default: append.
   */
  offset?: number;
  data: Uint8Array;
  /** End the input after `data`, for every writer. */
  close: boolean;
  /**
   * Callers that share one command's input each choose a random number, and count their own
   * offsets from 0. Exec's `stdin` is from writer 0. The sandbox remembers writer 0 and the
   * latest 255 others. Past that, it accepts the `offset` of a writer that it does not know.
   */
  writer: number;
}

export interface WriteStdinResponse {
  /** How much input the command has had from this writer. */
  offset: number;
}

export interface SignalRequest {
  sandboxId: string;
  processId: string;
  /** Linux's number, 1 to 64. Set this or `cancel`. */
  signal: number;
  /**
   * End it as a timeout does: TERM, then KILL 2 s later. For an id that the sandbox does
   * not know this succeeds, and an Exec with that id within 30 s runs nothing. A cancel is
   * always safe to send again, and needs no `request_id`.
   */
  cancel: boolean;
  /**
   * Any unique text of up to 64 bytes. With it and `boot_id`, the request is safe to send
   * again: it takes effect once, and each attempt gets the same answer.
   */
  requestId: string;
  /** The sandbox's `boot_id`. See OUTCOME_UNKNOWN. */
  bootId: string;
}

export interface SignalResponse {
}

export interface ResizeRequest {
  sandboxId: string;
  processId: string;
  size?: TerminalSize;
}

export interface ResizeResponse {
}

export interface ListProcessesRequest {
  sandboxId: string;
  /** Also fill in `os_processes`. */
  includeOsProcesses: boolean;
  /** The call is not activity for the idle timeout. An older guest ignores this. */
  passive: boolean;
}

export interface ListProcessesResponse {
  /** Oldest first. */
  processes: ProcessInfo[];
  /** Unset unless it was asked for, and if the sandbox's guest is of an older release. */
  osProcesses?: OsProcessList;
}

/**
 * Every process but Sandgate's own, also those that a finished command left running. A token
 * sees the processes of the users that it may act as.
 */
export interface OsProcessList {
  /** In the order of their pids. At most 1000: those with the most memory. */
  processes: OsProcess[];
  /** How many more there are. */
  omitted: number;
}

/** A process as the kernel sees it. One command can have many. */
export interface OsProcess {
  pid: number;
  parentPid: number;
  /** The first 256 bytes of its arguments, joined by spaces. */
  command: string;
  /** A name, or a number that has none. */
  user: string;
  /** Its resident set. A page that processes share counts for each of them. */
  memoryBytes: number;
  cpuSeconds: number;
  startedAt?: Date;
  /** The command that started it. Empty if that is not among the listed commands. */
  processId: string;
}

export interface ReadLogsRequest {
  sandboxId: string;
}

export interface ReadLogsResponse {
  /** The last 1 MiB of stdout and stderr, in the order written. */
  output: Uint8Array;
  /** Unset while it runs. */
  exit?: Exit;
}

export interface ProcessInfo {
  processId: string;
  pid: number;
  /** The first 256 bytes of the command, of its argv joined by spaces, or of a cell's code. */
  command: string;
  startedAt?: Date;
  /** Unset while it runs. */
  exit?: Exit;
  /** The offset at which its output now ends. */
  outputBytes: number;
  /** As the request named it. Empty for the sandbox's default user. */
  user: string;
}

/** What a stop leaves of a sandbox's files. The spec's `volumes` are kept in any case. */
export type KeptOnStop =
  | "all_files"
  | "working_dir"
  | "nothing";

/** The OCI states. */
export type SandboxStatus =
  | "creating"
  | "created"
  | "running"
  | "stopped"
  | "paused";

/** Why a sandbox stopped. */
export type StopReason =
  | "requested"
  | "expired"
  | "idle"
  | "out_of_memory"
  | "disk_limit"
  | "killed"
  | "failed"
  | "evicted"
  | "deleted"
  | "parent_stopped";

/** How `disk_limit` is enforced. */
export type DiskEnforcement =
  | "quota"
  | "watched";

/** The result of a check. */
export type HostCheckResult =
  | "passed"
  | "warning"
  | "failed";

/** A sandbox's current state. */
export interface Sandbox {
  id: string;
  name: string;
  /** The identity that created it. */
  owner: string;
  /** The engine's id of the container, or the pod's name. */
  containerId: string;
  status?: SandboxStatus;
  /** Set when the status is stopped. */
  stopReason?: StopReason;
  /** The platform's own message about the stop, if it gave one. */
  stopDetail: string;
  /** The spec that was requested, with each value of `env` and `secrets` empty. */
  spec?: SandboxSpec;
  /** Hex SHA-256 of the canonical spec without its name. */
  fingerprint: string;
  /** The digest of the image that it runs. */
  imageId: string;
  /** Absolute. Relative paths resolve against it. */
  workingDir: string;
  limits?: Limits;
  createdAt?: Date;
  startedAt?: Date;
  /** When its lifetime ends. Set while it runs, unless it is adopted. */
  expiresAt?: Date;
  stoppedAt?: Date;
  /** An adopted container is not hardened: it runs as its creator set it up. */
  adopted: boolean;
  /** The limits, by field name, that the platform does not enforce and the operator accepted. */
  unenforced: string[];
  /**
   * Opaque. A request that must not take effect twice carries it. It changes whenever the
   * sandbox loses its record of past requests, as at a restart. If it is empty, the controller
   * has not yet asked the sandbox: send `unknown`, and the refusal gives the current one.
   */
  bootId: string;
  /** A few sentences on the limits in force, for a model's system prompt. */
  description: string;
  /** Whom a call acts as if it names no user. Empty until the controller has reached the sandbox. */
  user: string;
  /** The id of each service, by name. A service is a sandbox that no list or watch shows. */
  services: Record<string, string>;
  /** For a service: the id of the sandbox that it belongs to. */
  parentId: string;
  /** For a fork: the id of its parent, which may be gone. */
  forkedFrom: string;
  /** Which of its files a start finds again after a stop. */
  keptOnStop?: KeptOnStop;
  /**
   * For a fork: it got only its parent's working directory, as on Kubernetes. Its other files are
   * the image's.
   */
  forkedWorkingDirOnly: boolean;
}

/** The limits in force. One that is unset does not apply. */
export interface Limits {
  memoryBytes?: number;
  cpus?: number;
  pids?: number;
  maxLifetimeSeconds?: number;
  idleTimeoutSeconds?: number;
  diskBytes?: number;
  diskEnforcement?: DiskEnforcement;
  networkMode: string;
  /** As last updated. The sandbox also reaches the hosts of `secrets`. */
  allowHosts: string[];
  readOnlyRoot: boolean;
  /** Empty for the engine's default. */
  runtime: string;
  /** `hardened` or `dev`. Empty for an adopted container. */
  profile: string;
  /** As last updated, and without their values. */
  secrets: Record<string, Secret>;
}

export interface CreateSandboxRequest {
  spec?: SandboxSpec;
  /**
   * Hand out the caller's running sandbox of this name if its fingerprint matches, and
   * fail without touching it if not. Needs `spec.name`. If cancelled once the container exists,
   * it is finished and kept, since another caller may already have it.
   */
  getOrCreate: boolean;
  /** Up to 128 bytes. Calls with one key and one spec give one sandbox, while it exists. */
  idempotencyKey: string;
}

export interface CreateSandboxResponse {
  sandbox?: Sandbox;
  /** False if it existed before this call. */
  created: boolean;
}

export interface PullImageRequest {
  image: string;
  platform: string;
}

/** Progress over all layers that are known so far. None is sent for an image that is present. */
export interface PullImageResponse {
  status: string;
  downloadedBytes: number;
  totalBytes: number;
}

/** Set exactly one field. */
export interface GetSandboxRequest {
  sandboxId: string;
  /** Matched exactly, among the caller's own sandboxes. */
  name: string;
}

export interface GetSandboxResponse {
  sandbox?: Sandbox;
}

export interface ListSandboxesRequest {
  /** All must match. An empty value matches any value. */
  labels: Record<string, string>;
  /** Default 100, at most 1000. A page may be shorter. */
  pageSize: number;
  pageToken: string;
}

export interface ListSandboxesResponse {
  sandboxes: Sandbox[];
  /** Empty on the last page. */
  nextPageToken: string;
}

export interface WatchSandboxesRequest {
  /** As in ListSandboxes. */
  labels: Record<string, string>;
}

export interface WatchSandboxesResponse {
  /** The sandbox appeared or changed. */
  changed?: Sandbox;
  /** The sandbox is gone; this is its last known state. */
  removed?: Sandbox;
  /** All that existed when the watch began has been sent. */
  synced?: boolean;
}

export interface GetSandboxStatsRequest {
  sandboxId: string;
}

/** As the sandbox's own cgroup reports it. What cannot be read there is unset. */
export interface GetSandboxStatsResponse {
  memoryBytes?: number;
  /** Since the start. */
  cpuSeconds?: number;
  /** Processes and threads. */
  pids?: number;
  /** The last measurement, if `disk_limit` is watched. */
  diskBytes?: number;
  /** By the controller's clock. With `cpu_seconds`, two readings give the CPU use between them. */
  measuredAt?: Date;
}

export interface BatchGetSandboxStatsRequest {
  /** At most 1000. */
  sandboxIds: string[];
}

export interface BatchGetSandboxStatsResponse {
  /**
   * By id. A sandbox is left out if it is absent, is not running, or did not answer in time.
   * GetSandboxStats says which.
   */
  stats: Record<string, GetSandboxStatsResponse>;
}

export interface CheckHostRequest {
}

export interface CheckHostResponse {
  checks: HostCheck[];
}

export interface HostCheck {
  /** Such as `engine` or `mem_limit`. */
  name: string;
  result?: HostCheckResult;
  detail: string;
  /** Empty if the check passed. */
  remedy: string;
}

export interface StartSandboxRequest {
  sandboxId: string;
}

export interface StartSandboxResponse {
  sandbox?: Sandbox;
}

export interface StopSandboxRequest {
  sandboxId: string;
}

export interface StopSandboxResponse {
  sandbox?: Sandbox;
}

export interface EndProcessesRequest {
  sandboxId: string;
}

export interface EndProcessesResponse {
}

export interface ExtendSandboxRequest {
  sandboxId: string;
  /** Required. At least a second. With the time since the start, at most the policy's `max_lifetime`. */
  durationMs?: number;
}

export interface ExtendSandboxResponse {
  sandbox?: Sandbox;
}

/** What it does not name stays as it is. */
export interface UpdateSandboxRequest {
  /** The sandbox's id. It is not called `sandbox_id`, which marks the requests that a token can make. */
  id: string;
  /**
   * Adds or replaces these secrets. One with a `value` and no `hosts` is a rotation: it keeps the
   * hosts and, unless it lists others, the headers. A placeholder never changes.
   */
  secrets: Record<string, Secret>;
  /** The variables of the secrets to remove. An absent one is no error. */
  removeSecrets: string[];
  /** If set, replaces `allow_hosts`. */
  allowHosts?: HostList;
}

export interface HostList {
  hosts: string[];
}

export interface UpdateSandboxResponse {
  sandbox?: Sandbox;
}

/** Set `sandbox_id`, or `idempotency_key` to undo a create whose answer did not arrive. */
export interface DestroyRequest {
  sandboxId: string;
  /**
   * Removes the sandbox that the caller's CreateSandbox with this key made, or is still making.
   * For the next 60 s, the controller refuses creates with this key. A token cannot use this field.
   */
  idempotencyKey: string;
  /** With `idempotency_key`: that request's `spec.name`, if it had one. */
  name: string;
}

export interface DestroyResponse {
}

export interface AdoptSandboxRequest {
  /** The engine's id or name. Adopting a container again gives the same sandbox. */
  container: string;
}

export interface AdoptSandboxResponse {
  sandbox?: Sandbox;
}

export interface ForkSandboxRequest {
  /** The sandbox's id. It is not called `sandbox_id`, which marks the requests that a token can make. */
  id: string;
  /** Required: 1 to 100. */
  count: number;
  /**
   * Any unique text of up to 64 bytes. With it, the request is safe to send again: calls with
   * one id give the same forks, while they exist.
   */
  requestId: string;
}

export interface ForkSandboxResponse {
  sandboxes: Sandbox[];
}

export interface Snapshot {
  name: string;
  /** What to give as a spec's `image`: `snapshot://NAME`. */
  image: string;
  owner: string;
  /** With the layers that it shares with other images. */
  sizeBytes: number;
  createdAt?: Date;
}

export interface SnapshotSandboxRequest {
  sandboxId: string;
  /** Unique per owner, and formed like a sandbox's name. Default: generated. */
  name: string;
  /**
   * Any unique text of up to 64 bytes. With it, the request is safe to send again: calls with
   * one id give one snapshot, while it exists.
   */
  requestId: string;
}

export interface SnapshotSandboxResponse {
  snapshot?: Snapshot;
}

export interface ListSnapshotsRequest {
}

export interface ListSnapshotsResponse {
  snapshots: Snapshot[];
}

export interface DeleteSnapshotRequest {
  name: string;
  /** Default: the caller. Only an administrator can delete another owner's snapshot. */
  owner: string;
}

export interface DeleteSnapshotResponse {
}

/**
 * What a caller asks for. Immutable. A spec with only `image` is fully hardened: a field that is
 * left out takes its safe default in the controller.
 *
 * A size is a number with an optional unit in either case, in powers of 1024: `512m`,
 * `2G`, `1.5GiB`, `1048576`.
 */
export interface SandboxSpec {
  /** Required. Pulled if missing. `snapshot://NAME` names one of the caller's snapshots. */
  image: string;
  /**
   * Unique per owner: up to 63 of `A-Z a-z 0-9 _ . -`, the first a letter or digit.
   * Default: generated. A named sandbox stays until it is destroyed; an unnamed one is
   * removed some time after it has stopped.
   */
  name: string;
  /**
   * Absolute. Created for the sandbox's user if missing. Default: `/workspace`, or the image's
   * if the entrypoint is run.
   */
  workingDir: string;
  /** Work in the image's own working directory. Excludes `working_dir`. */
  keepImageWorkingDir: boolean;
  /** The sandbox stops this long after each start. Default: 3600. At most a year. */
  maxLifetimeSeconds?: number;
  /** A size, or `unlimited`. It covers swap too, if the host accounts for swap. Default: `2g`. */
  memLimit: string;
  /** Default: 2, or all that the host has if that is less. */
  cpus?: number;
  /** Excludes `cpus`. */
  unlimitedCpus: boolean;
  /** Processes and threads. Default: 512. */
  pidsLimit?: number;
  /** Excludes `pids_limit`. */
  unlimitedPids: boolean;
  /** `none` (the default), `bridge`, `host`, a network's name, or `default` for the engine's. */
  networkMode: string;
  /** Default: true. */
  noNewPrivileges?: boolean;
  /** Default: true. */
  capDropAll?: boolean;
  /** Linux capabilities added back after the drop, such as `CHOWN`. */
  capAdd: string[];
  /** At most 64. */
  volumes: Volume[];
  /** At most 64. `created-by` and keys that start with `sandgate.` are reserved. */
  labels: Record<string, string>;
  /** Added to the image's variables. At most 64 KiB. Values are never sent back. */
  env: Record<string, string>;
  /** `user`, `uid`, `user:group` or `uid:gid`. Default: the image's. */
  user: string;
  /** Runs a command that is given as a string. Default: `["sh", "-c"]`. */
  shell: string[];
  /** Such as `linux/arm64`. Default: the engine's. */
  platform: string;
  /** The size of `/dev/shm`, which counts against `mem_limit`. Default: `mem_limit`, up to `2g`. */
  shmSize: string;
  /** Only the working directory, `/tmp` and writable volumes can be written. */
  readOnlyRoot: boolean;
  /** An OCI runtime of the engine, such as `runsc`, or a Kubernetes RuntimeClass. */
  runtime: string;
  /** The sandbox stops after this long with no command, transfer or forwarded port. */
  idleTimeoutSeconds?: number;
  /** A size: how much the sandbox may write, its own volumes included. */
  diskLimit: string;
  /**
   * Hosts that the sandbox may reach through its proxy: `example.org`, `*.example.org`,
   * `example.org:8443`. Ports 80 and 443 unless one is given. Needs network mode `none`.
   */
  allowHosts: string[];
  /**
   * `hardened` (the default) or `dev`. Under `dev`, apt, sudo and other users work as in plain
   * Docker: the sandbox has the capabilities CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID and
   * SETUID, `no_new_privileges` defaults to false, commands default to bash, and each call may
   * name a user. The limits and the network are as under `hardened`.
   */
  profile: string;
  /**
   * If the sandbox has stopped for idleness, a command, a file call or a forwarded port starts it
   * again. A background job that uses CPU, and a `get_or_create`, then count as activity.
   */
  resumeOnUse: boolean;
  /**
   * Credentials that the workload can use and cannot read, by the name of the variable that holds
   * each one's placeholder. At most 16. Needs network mode `none`.
   */
  secrets: Record<string, Secret>;
  /**
   * At each start, once the services are ready, run the image's ENTRYPOINT and CMD as the process
   * `entrypoint`. It does not count as activity, and the sandbox outlives it. A start fails if
   * it exits with an error before the sandbox is ready.
   */
  runEntrypoint: boolean;
  /**
   * Replaces the image's ENTRYPOINT and, unless it is empty, drops the image's CMD. Implies
   * `run_entrypoint`.
   */
  entrypoint?: CommandLine;
  /** Replaces the image's CMD. Implies `run_entrypoint`. */
  command?: CommandLine;
  /** At each start this is run again and again, and the start returns once it has succeeded. */
  ready?: CommandLine;
  /** Then a start that is not ready fails as NOT_READY. Default: 60. At most 3600. */
  readyTimeoutSeconds?: number;
  /**
   * Containers that share the sandbox's network, and start, stop and go with it. Each one's name
   * resolves to loopback in all of them. At most 16, and each counts as a sandbox in the quota.
   */
  services: Record<string, Service>;
  /** Host names beside `sandbox` that resolve to loopback, here and in the services. At most 64. */
  aliases: string[];
}

/** Set at most one field. */
export interface CommandLine {
  /**
   * Run by the shell. In `entrypoint` and `command`, text with no shell syntax but quotes is
   * split into arguments.
   */
  text: string;
  argv: string[];
}

/**
 * A container beside a sandbox. It runs its image's entrypoint, and has the sandbox's network,
 * secrets, runtime, labels and lifetime. A field with no comment is as in SandboxSpec.
 */
export interface Service {
  image: string;
  entrypoint?: CommandLine;
  command?: CommandLine;
  env: Record<string, string>;
  /** Default: the service is ready if its entrypoint still runs a moment after its start. */
  ready?: CommandLine;
  readyTimeoutSeconds?: number;
  /** The services that must be ready before this one starts. */
  dependsOn: string[];
  /**
   * The service is ready once its entrypoint has exited with 0, as a migration does. Without
   * this, an exit before it is ready fails the start. Excludes `ready`.
   */
  oneShot: boolean;
  /** Host names beside its own. */
  aliases: string[];
  user: string;
  /** Default: the image's. */
  workingDir: string;
  /**
   * Default: `dev` with `no_new_privileges` if the policy allows `dev`, since most servers' images
   * start as root and change their user. Otherwise `hardened`.
   */
  profile: string;
  memLimit: string;
  cpus?: number;
  pidsLimit?: number;
  diskLimit: string;
  shmSize: string;
  capAdd: string[];
  volumes: Volume[];
  readOnlyRoot: boolean;
  platform: string;
}

/**
 * The controller replaces the secret's placeholder with its value in `headers`, on HTTPS requests
 * to `hosts`. Set exactly one of `value` and `name`.
 */
export interface Secret {
  /**
   * At most 8 KiB, with no line break or other control character. It is never sent back, and is
   * no part of the fingerprint.
   */
  value: string;
  /** One of the operator's secrets, which the policy defines and grants. */
  name: string;
  /**
   * At most 32, in the form of `allow_hosts`, but not `*`. The sandbox may reach them. Required
   * with `value`. With `name` the default is all that the policy gives that secret.
   */
  hosts: string[];
  /** At most 8 names of headers. Default: `Authorization`, or with `name` those of the policy. */
  headers: string[];
}

export interface Volume {
  /** An absolute path on the engine's host, or a volume's name (on Kubernetes, a claim's). */
  source: string;
  /** An absolute path in the sandbox. */
  target: string;
  /** Default: read-only. */
  writable: boolean;
}

export interface Methods {
  /**
   * Gives a token for one sandbox. It never allows more than its issuer may do at the
   * time of a call. A token's holder can narrow it here, and never widen it.
   */
  "Access/Delegate": { request: DelegateRequest; response: DelegateResponse };
  /** Says who the caller is and what it may do. */
  "Access/WhoAmI": { request: WhoAmIRequest; response: WhoAmIResponse };
  /**
   * Ends a token and all that were delegated from it, open streams included, within two seconds
   * on every replica. A caller may revoke the tokens that it gave, and with `revoke` any token.
   */
  "Access/RevokeToken": { request: RevokeTokenRequest; response: RevokeTokenResponse };
  /**
   * Ends one certificate, or all that an identity has so far, and the tokens that they gave.
   * The sandboxes that a revoked identity has so far lose their hosts and secrets.
   */
  "Access/RevokeCertificates": { request: RevokeCertificatesRequest; response: RevokeCertificatesResponse };
  /** Lists the revocations in force, in pages of 1,000. */
  "Access/ListRevocations": { request: ListRevocationsRequest; response: ListRevocationsResponse };
  /**
   * Undoes one of the caller's revocations, or anyone's for an administrator. Succeeds if there is
   * no such revocation.
   */
  "Access/DeleteRevocation": { request: DeleteRevocationRequest; response: DeleteRevocationResponse };
  /**
   * Says which paths of a folder a `.dockerignore` leaves out, so that a client neither reads nor
   * sends those. A client asks about one level of the folder after another.
   */
  "Builds/FilterBuildContext": { request: FilterBuildContextRequest; response: FilterBuildContextResponse };
  /**
   * Takes the files for one build: at most 4 GiB in 250,000 entries. The controller keeps them for
   * 60 s. While the caller has 16 other contexts, the call waits.
   */
  "Builds/PutBuildContext": { request: PutBuildContextRequest; response: PutBuildContextResponse; streams: true };
  /**
   * Builds an image, or finds the one that the same content gave. Ending the call stops the build.
   * Each call uses up its context: after BUILD_CONTEXT_NOT_FOUND, send that again.
   */
  "Builds/BuildImage": { request: BuildImageRequest; response: BuildImageResponse; streams: true };
  /** Reads a file, or a range of it, of at most 3 MiB. A link is followed. */
  "Files/ReadFile": { request: ReadFileRequest; response: ReadFileResponse };
  /** Writes one file as PutFiles does. The request may have up to 16 MiB. */
  "Files/WriteFile": { request: WriteFileRequest; response: WriteFileResponse };
  /**
   * Unpacks an uncompressed tar archive below a directory, and writes each entry as PutFiles
   * does. Owners and times are not kept. A hard link, a sparse file, a device, a pipe, or a
   * name that is absolute or has `..`, is that entry's failure alone.
   * The archive must have its end marker.
   */
  "Files/PutArchive": { request: PutArchiveRequest; response: PutArchiveResponse; streams: true };
  /**
   * Packs a directory as a tar archive: first the entry `.`, then all below it, each directory
   * before its content and links as links. A file gives an archive whose one entry has its name.
   */
  "Files/GetArchive": { request: GetArchiveRequest; response: GetArchiveResponse; streams: true };
  /**
   * Writes files, directories and links, and makes their parents. A file is replaced only when its
   * last part has arrived, and atomically unless `written_in_place` counts it. A directory is
   * never replaced. A bad entry is that entry's failure alone.
   */
  "Files/PutFiles": { request: PutFilesRequest; response: PutFilesResponse; streams: true };
  /** Reads files or trees, in the order asked. A bad entry is that entry's failure alone. */
  "Files/GetFiles": { request: GetFilesRequest; response: GetFilesResponse; streams: true };
  /** Describes one path. */
  "Files/Stat": { request: StatRequest; response: StatResponse };
  /** Lists one directory, sorted by name, dotfiles included. */
  "Files/ListDir": { request: ListDirRequest; response: ListDirResponse };
  /** Reads a page of lines from a text file, or a small binary file whole. */
  "Files/ReadText": { request: ReadTextRequest; response: ReadTextResponse };
  /** Finds regular files by a pattern. */
  "Files/Glob": { request: GlobRequest; response: GlobResponse };
  /** Finds the lines that hold a literal string. */
  "Files/Grep": { request: GrepRequest; response: GrepResponse };
  /** Replaces literal text in a UTF-8 file. Concurrent edits to one file are applied in turn. */
  "Files/EditFile": { request: EditFileRequest; response: EditFileResponse };
  /** Makes a directory with its missing parents. Succeeds if the directory exists. */
  "Files/MakeDir": { request: MakeDirRequest; response: MakeDirResponse };
  /**
   * Renames a file, a link or a directory atomically, and makes the target's missing parents. It
   * replaces a file or an empty directory at `target`. Both must be on one filesystem.
   */
  "Files/MovePath": { request: MovePathRequest; response: MovePathResponse };
  /** Removes a file, a link (not its target) or a tree. */
  "Files/RemovePath": { request: RemovePathRequest; response: RemovePathResponse };
  /**
   * Lists the events that match every filter, by time. An administrator gets those of all
   * sandboxes, and any other caller those of its own. A gap is listed if it may be in this
   * owner's events, whatever the sandbox and the identity.
   * UNSUPPORTED if the operator has turned the history off.
   */
  "History/ListHistory": { request: ListHistoryRequest; response: ListHistoryResponse };
  /**
   * One TCP connection to a port on the sandbox's loopback. The first response is empty,
   * and says that it is open. Each direction ends on its own.
   */
  "Network/ForwardPort": { request: ForwardPortRequest; response: ForwardPortResponse; streams: true };
  /**
   * Runs a command, and answers when it has ended. The answer holds at most 3 MiB of output:
   * that is the largest `max_output_bytes`, and the default but for a cell, whose default is
   * 1 MiB. For more, use Exec.
   */
  "Processes/Run": { request: ExecRequest; response: RunResponse };
  /**
   * Runs a command. Events: `started`, any output and gaps, then exactly one `exit`. A
   * stream that ends without `exit` has failed. A slow reader slows the command.
   */
  "Processes/Exec": { request: ExecRequest; response: ProcessEvent; streams: true };
  /**
   * Follows a command that another call started, from an offset, with the events of Exec. A
   * finished command can be attached to for ten minutes.
   */
  "Processes/Attach": { request: AttachRequest; response: ProcessEvent; streams: true };
  /** Writes to a command's input, and returns once the command can read all of `data`. */
  "Processes/WriteStdin": { request: WriteStdinRequest; response: WriteStdinResponse };
  /** Signals a command and all that it started. Does nothing to a finished command. */
  "Processes/Signal": { request: SignalRequest; response: SignalResponse };
  /** Sets the size of a command's terminal. */
  "Processes/Resize": { request: ResizeRequest; response: ResizeResponse };
  /** Lists the commands that run, and the finished ones that can still be attached to. */
  "Processes/ListProcesses": { request: ListProcessesRequest; response: ListProcessesResponse };
  /**
   * Gives the last output of the entrypoint since the sandbox's start, and its exit if it has
   * ended. To follow it, attach to the process `entrypoint`.
   */
  "Processes/ReadLogs": { request: ReadLogsRequest; response: ReadLogsResponse };
  /** Lists the contexts in which cells have run. */
  "Processes/ListContexts": { request: ListContextsRequest; response: ListContextsResponse };
  /**
   * Removes a context, if there is one of that name: cancels its cells, and kills its interpreter
   * with all that the cells started.
   */
  "Processes/ResetContext": { request: ResetContextRequest; response: ResetContextResponse };
  /**
   * Creates and starts a sandbox, and returns once it takes commands. A create that
   * fails or is cancelled leaves nothing behind.
   */
  "Sandboxes/CreateSandbox": { request: CreateSandboxRequest; response: CreateSandboxResponse };
  /** Pulls an image if it is missing, with progress. CreateSandbox pulls too, without progress. */
  "Sandboxes/PullImage": { request: PullImageRequest; response: PullImageResponse; streams: true };
  /** Gives one sandbox, by id or by name. */
  "Sandboxes/GetSandbox": { request: GetSandboxRequest; response: GetSandboxResponse };
  /** Lists sandboxes, stopped ones too, in the order of their ids. */
  "Sandboxes/ListSandboxes": { request: ListSandboxesRequest; response: ListSandboxesResponse };
  /**
   * Sends each matching sandbox as it is now, then `synced`, then each change. Changes to
   * adopted containers are not sent.
   */
  "Sandboxes/WatchSandboxes": { request: WatchSandboxesRequest; response: WatchSandboxesResponse; streams: true };
  /** Gives the memory, CPU time and processes that a running sandbox uses. */
  "Sandboxes/GetSandboxStats": { request: GetSandboxStatsRequest; response: GetSandboxStatsResponse };
  /** As GetSandboxStats, for many sandboxes in one call that takes at most 2 s. */
  "Sandboxes/BatchGetSandboxStats": { request: BatchGetSandboxStatsRequest; response: BatchGetSandboxStatsResponse };
  /** Checks the engine, and says which limits its host enforces. */
  "Sandboxes/CheckHost": { request: CheckHostRequest; response: CheckHostResponse };
  /**
   * Starts a stopped sandbox with its files and a whole new lifetime. Of a running one, it
   * only starts the services that have stopped or exited. It returns once all are ready.
   */
  "Sandboxes/StartSandbox": { request: StartSandboxRequest; response: StartSandboxResponse };
  /**
   * Ends all of a sandbox's processes, and keeps the files that its `kept_on_stop` says. Does
   * nothing to a stopped one.
   */
  "Sandboxes/StopSandbox": { request: StopSandboxRequest; response: StopSandboxResponse };
  /**
   * Ends all of a running sandbox's commands, its entrypoint, and all that they started: TERM,
   * then KILL 2 s later. The sandbox and its services go on, and it takes new commands.
   */
  "Sandboxes/EndProcesses": { request: EndProcessesRequest; response: EndProcessesResponse };
  /** Moves a running sandbox's deadline to `duration` from now, which may be sooner than it was. */
  "Sandboxes/ExtendSandbox": { request: ExtendSandboxRequest; response: ExtendSandboxResponse };
  /**
   * Changes a running sandbox's secrets and `allow_hosts`, within its owner's policy. Open
   * connections to a host that is no longer allowed are reset.
   */
  "Sandboxes/UpdateSandbox": { request: UpdateSandboxRequest; response: UpdateSandboxResponse };
  /**
   * Removes a sandbox with its files. Succeeds, and does nothing, if it is absent or
   * another's. An adopted container is only released.
   */
  "Sandboxes/Destroy": { request: DestroyRequest; response: DestroyResponse };
  /**
   * Works in a running container that Sandgate did not create, as it is: not hardened,
   * with no lifetime, and never stopped or removed.
   */
  "Sandboxes/AdoptSandbox": { request: AdoptSandboxRequest; response: AdoptSandboxResponse };
  /**
   * Creates running copies of a sandbox's files, with its spec and its owner: all of them, or none.
   * Processes are not copied, and the sandbox goes on. It needs the capability `snapshot` too.
   */
  "Sandboxes/ForkSandbox": { request: ForkSandboxRequest; response: ForkSandboxResponse };
  /** Saves a sandbox's files, without its `env`, as an image of the caller's. */
  "Sandboxes/SnapshotSandbox": { request: SnapshotSandboxRequest; response: SnapshotSandboxResponse };
  /** Lists the caller's snapshots. */
  "Sandboxes/ListSnapshots": { request: ListSnapshotsRequest; response: ListSnapshotsResponse };
  /** Deletes a snapshot. Succeeds if it is absent. */
  "Sandboxes/DeleteSnapshot": { request: DeleteSnapshotRequest; response: DeleteSnapshotResponse };
}

export const methods: Record<keyof Methods, { request: string; response: string; streams: boolean }> = {
  "Access/Delegate": {"request": "DelegateRequest", "response": "DelegateResponse", "streams": false},
  "Access/WhoAmI": {"request": "WhoAmIRequest", "response": "WhoAmIResponse", "streams": false},
  "Access/RevokeToken": {"request": "RevokeTokenRequest", "response": "RevokeTokenResponse", "streams": false},
  "Access/RevokeCertificates": {"request": "RevokeCertificatesRequest", "response": "RevokeCertificatesResponse", "streams": false},
  "Access/ListRevocations": {"request": "ListRevocationsRequest", "response": "ListRevocationsResponse", "streams": false},
  "Access/DeleteRevocation": {"request": "DeleteRevocationRequest", "response": "DeleteRevocationResponse", "streams": false},
  "Builds/FilterBuildContext": {"request": "FilterBuildContextRequest", "response": "FilterBuildContextResponse", "streams": false},
  "Builds/PutBuildContext": {"request": "PutBuildContextRequest", "response": "PutBuildContextResponse", "streams": true},
  "Builds/BuildImage": {"request": "BuildImageRequest", "response": "BuildImageResponse", "streams": true},
  "Files/ReadFile": {"request": "ReadFileRequest", "response": "ReadFileResponse", "streams": false},
  "Files/WriteFile": {"request": "WriteFileRequest", "response": "WriteFileResponse", "streams": false},
  "Files/PutArchive": {"request": "PutArchiveRequest", "response": "PutArchiveResponse", "streams": true},
  "Files/GetArchive": {"request": "GetArchiveRequest", "response": "GetArchiveResponse", "streams": true},
  "Files/PutFiles": {"request": "PutFilesRequest", "response": "PutFilesResponse", "streams": true},
  "Files/GetFiles": {"request": "GetFilesRequest", "response": "GetFilesResponse", "streams": true},
  "Files/Stat": {"request": "StatRequest", "response": "StatResponse", "streams": false},
  "Files/ListDir": {"request": "ListDirRequest", "response": "ListDirResponse", "streams": false},
  "Files/ReadText": {"request": "ReadTextRequest", "response": "ReadTextResponse", "streams": false},
  "Files/Glob": {"request": "GlobRequest", "response": "GlobResponse", "streams": false},
  "Files/Grep": {"request": "GrepRequest", "response": "GrepResponse", "streams": false},
  "Files/EditFile": {"request": "EditFileRequest", "response": "EditFileResponse", "streams": false},
  "Files/MakeDir": {"request": "MakeDirRequest", "response": "MakeDirResponse", "streams": false},
  "Files/MovePath": {"request": "MovePathRequest", "response": "MovePathResponse", "streams": false},
  "Files/RemovePath": {"request": "RemovePathRequest", "response": "RemovePathResponse", "streams": false},
  "History/ListHistory": {"request": "ListHistoryRequest", "response": "ListHistoryResponse", "streams": false},
  "Network/ForwardPort": {"request": "ForwardPortRequest", "response": "ForwardPortResponse", "streams": true},
  "Processes/Run": {"request": "ExecRequest", "response": "RunResponse", "streams": false},
  "Processes/Exec": {"request": "ExecRequest", "response": "ProcessEvent", "streams": true},
  "Processes/Attach": {"request": "AttachRequest", "response": "ProcessEvent", "streams": true},
  "Processes/WriteStdin": {"request": "WriteStdinRequest", "response": "WriteStdinResponse", "streams": false},
  "Processes/Signal": {"request": "SignalRequest", "response": "SignalResponse", "streams": false},
  "Processes/Resize": {"request": "ResizeRequest", "response": "ResizeResponse", "streams": false},
  "Processes/ListProcesses": {"request": "ListProcessesRequest", "response": "ListProcessesResponse", "streams": false},
  "Processes/ReadLogs": {"request": "ReadLogsRequest", "response": "ReadLogsResponse", "streams": false},
  "Processes/ListContexts": {"request": "ListContextsRequest", "response": "ListContextsResponse", "streams": false},
  "Processes/ResetContext": {"request": "ResetContextRequest", "response": "ResetContextResponse", "streams": false},
  "Sandboxes/CreateSandbox": {"request": "CreateSandboxRequest", "response": "CreateSandboxResponse", "streams": false},
  "Sandboxes/PullImage": {"request": "PullImageRequest", "response": "PullImageResponse", "streams": true},
  "Sandboxes/GetSandbox": {"request": "GetSandboxRequest", "response": "GetSandboxResponse", "streams": false},
  "Sandboxes/ListSandboxes": {"request": "ListSandboxesRequest", "response": "ListSandboxesResponse", "streams": false},
  "Sandboxes/WatchSandboxes": {"request": "WatchSandboxesRequest", "response": "WatchSandboxesResponse", "streams": true},
  "Sandboxes/GetSandboxStats": {"request": "GetSandboxStatsRequest", "response": "GetSandboxStatsResponse", "streams": false},
  "Sandboxes/BatchGetSandboxStats": {"request": "BatchGetSandboxStatsRequest", "response": "BatchGetSandboxStatsResponse", "streams": false},
  "Sandboxes/CheckHost": {"request": "CheckHostRequest", "response": "CheckHostResponse", "streams": false},
  "Sandboxes/StartSandbox": {"request": "StartSandboxRequest", "response": "StartSandboxResponse", "streams": false},
  "Sandboxes/StopSandbox": {"request": "StopSandboxRequest", "response": "StopSandboxResponse", "streams": false},
  "Sandboxes/EndProcesses": {"request": "EndProcessesRequest", "response": "EndProcessesResponse", "streams": false},
  "Sandboxes/ExtendSandbox": {"request": "ExtendSandboxRequest", "response": "ExtendSandboxResponse", "streams": false},
  "Sandboxes/UpdateSandbox": {"request": "UpdateSandboxRequest", "response": "UpdateSandboxResponse", "streams": false},
  "Sandboxes/Destroy": {"request": "DestroyRequest", "response": "DestroyResponse", "streams": false},
  "Sandboxes/AdoptSandbox": {"request": "AdoptSandboxRequest", "response": "AdoptSandboxResponse", "streams": false},
  "Sandboxes/ForkSandbox": {"request": "ForkSandboxRequest", "response": "ForkSandboxResponse", "streams": false},
  "Sandboxes/SnapshotSandbox": {"request": "SnapshotSandboxRequest", "response": "SnapshotSandboxResponse", "streams": false},
  "Sandboxes/ListSnapshots": {"request": "ListSnapshotsRequest", "response": "ListSnapshotsResponse", "streams": false},
  "Sandboxes/DeleteSnapshot": {"request": "DeleteSnapshotRequest", "response": "DeleteSnapshotResponse", "streams": false},
};

export const messages: Record<string, Record<string, Field>> = {
  "DelegateRequest": {"sandboxId": ["sandboxId", "string", "plain"], "capabilities": ["capabilities", "Capability", "repeated"], "ttlMs": ["ttl", "duration", "optional"], "users": ["users", "string", "repeated"]},
  "DelegateResponse": {"token": ["token", "string", "plain"], "expiresAt": ["expiresAt", "timestamp", "optional"]},
  "WhoAmIRequest": {},
  "WhoAmIResponse": {"identity": ["identity", "string", "plain"], "administrator": ["administrator", "boolean", "plain"], "capabilities": ["capabilities", "Capability", "repeated"], "certificateExpiresAt": ["certificateExpiresAt", "timestamp", "optional"], "controllerVersion": ["controllerVersion", "string", "plain"], "token": ["token", "TokenScope", "optional"], "keyId": ["keyId", "string", "plain"], "viewAll": ["viewAll", "boolean", "plain"]},
  "TokenScope": {"issuer": ["issuer", "string", "plain"], "sandboxId": ["sandboxId", "string", "plain"], "expiresAt": ["expiresAt", "timestamp", "optional"], "sandbox": ["sandbox", "Sandbox", "optional"], "users": ["users", "string", "repeated"]},
  "RevokeTokenRequest": {"token": ["token", "string", "plain"]},
  "RevokeTokenResponse": {"revocation": ["revocation", "Revocation", "optional"]},
  "RevokeCertificatesRequest": {"certificate": ["certificate", "string", "plain"], "identity": ["identity", "string", "plain"], "keyId": ["keyId", "string", "plain"], "force": ["force", "boolean", "plain"]},
  "RevokeCertificatesResponse": {"revocation": ["revocation", "Revocation", "optional"]},
  "ListRevocationsRequest": {"pageToken": ["pageToken", "string", "plain"]},
  "ListRevocationsResponse": {"revocations": ["revocations", "Revocation", "repeated"], "nextPageToken": ["nextPageToken", "string", "plain"]},
  "DeleteRevocationRequest": {"id": ["id", "string", "plain"]},
  "DeleteRevocationResponse": {"revocation": ["revocation", "Revocation", "optional"]},
  "Revocation": {"id": ["id", "string", "plain"], "identity": ["identity", "string", "plain"], "keyId": ["keyId", "string", "plain"], "tokenId": ["tokenId", "string", "plain"], "revokedBy": ["revokedBy", "string", "plain"], "revokedAt": ["revokedAt", "timestamp", "optional"], "expiresAt": ["expiresAt", "timestamp", "optional"]},
  "FilterBuildContextRequest": {"dockerignore": ["dockerignore", "bytes", "plain"], "paths": ["paths", "bytes", "repeated"]},
  "FilterBuildContextResponse": {"wanted": ["wanted", "boolean", "repeated"]},
  "PutBuildContextRequest": {"dockerignore": ["dockerignore", "bytes", "plain"], "parts": ["parts", "EntryPart", "repeated"]},
  "PutBuildContextResponse": {"contextId": ["contextId", "string", "plain"]},
  "BuildImageRequest": {"contextId": ["contextId", "string", "plain"], "dockerfile": ["dockerfile", "bytes", "plain"], "buildArgs": ["buildArgs", "string", "map"], "target": ["target", "string", "plain"], "network": ["network", "string", "plain"], "platform": ["platform", "string", "plain"], "timeoutMs": ["timeout", "duration", "optional"], "noCache": ["noCache", "boolean", "plain"]},
  "BuildImageResponse": {"log": ["log", "string", "optional"], "built": ["built", "BuiltImage", "optional"]},
  "BuiltImage": {"snapshot": ["snapshot", "Snapshot", "optional"], "cached": ["cached", "boolean", "plain"]},
  "Cell": {"code": ["code", "string", "plain"], "context": ["context", "string", "plain"], "interpreter": ["interpreter", "string", "plain"], "maxResultBytes": ["maxResultBytes", "number", "optional"]},
  "CellResult": {"offset": ["offset", "number", "plain"], "text": ["text", "string", "map"], "binary": ["binary", "bytes", "map"], "isValue": ["isValue", "boolean", "plain"], "leftOut": ["leftOut", "string", "repeated"]},
  "CellError": {"offset": ["offset", "number", "plain"], "name": ["name", "string", "plain"], "message": ["message", "string", "plain"], "traceback": ["traceback", "string", "plain"]},
  "CellExit": {"number": ["number", "number", "plain"], "stateLost": ["stateLost", "boolean", "plain"], "restarted": ["restarted", "boolean", "plain"], "resultsLeftOut": ["resultsLeftOut", "number", "plain"]},
  "ListContextsRequest": {"sandboxId": ["sandboxId", "string", "plain"]},
  "ListContextsResponse": {"contexts": ["contexts", "ContextInfo", "repeated"]},
  "ContextInfo": {"name": ["name", "string", "plain"], "user": ["user", "string", "plain"], "interpreter": ["interpreter", "string", "plain"], "pid": ["pid", "number", "plain"], "pendingCells": ["pendingCells", "number", "plain"], "createdAt": ["createdAt", "timestamp", "optional"]},
  "ResetContextRequest": {"sandboxId": ["sandboxId", "string", "plain"], "context": ["context", "string", "plain"], "user": ["user", "string", "plain"], "requestId": ["requestId", "string", "plain"], "bootId": ["bootId", "string", "plain"]},
  "ResetContextResponse": {},
  "FileInfo": {"path": ["path", "string", "plain"], "kind": ["kind", "FileKind", "optional"], "size": ["size", "number", "plain"], "mode": ["mode", "number", "plain"], "uid": ["uid", "number", "plain"], "gid": ["gid", "number", "plain"], "modifiedAt": ["modifiedAt", "timestamp", "optional"], "linkTarget": ["linkTarget", "string", "plain"], "targetKind": ["targetKind", "FileKind", "optional"]},
  "FileError": {"reason": ["reason", "ErrorReason", "optional"], "message": ["message", "string", "plain"]},
  "ReadFileRequest": {"sandboxId": ["sandboxId", "string", "plain"], "path": ["path", "string", "plain"], "offset": ["offset", "number", "plain"], "length": ["length", "number", "optional"], "user": ["user", "string", "plain"]},
  "ReadFileResponse": {"data": ["data", "bytes", "plain"], "size": ["size", "number", "plain"]},
  "WriteFileRequest": {"sandboxId": ["sandboxId", "string", "plain"], "path": ["path", "string", "plain"], "data": ["data", "bytes", "plain"], "mode": ["mode", "number", "optional"], "user": ["user", "string", "plain"]},
  "WriteFileResponse": {"writtenInPlace": ["writtenInPlace", "boolean", "plain"]},
  "PutArchiveRequest": {"sandboxId": ["sandboxId", "string", "plain"], "path": ["path", "string", "plain"], "data": ["data", "bytes", "plain"], "user": ["user", "string", "plain"]},
  "PutArchiveResponse": {"written": ["written", "number", "plain"], "failures": ["failures", "ArchiveFailure", "repeated"], "writtenInPlace": ["writtenInPlace", "number", "plain"]},
  "ArchiveFailure": {"name": ["name", "bytes", "plain"], "error": ["error", "FileError", "optional"]},
  "GetArchiveRequest": {"sandboxId": ["sandboxId", "string", "plain"], "path": ["path", "string", "plain"], "user": ["user", "string", "plain"]},
  "GetArchiveResponse": {"data": ["data", "bytes", "plain"], "failures": ["failures", "ArchiveFailure", "repeated"]},
  "EntryHeader": {"path": ["path", "string", "plain"], "relativePath": ["relativePath", "bytes", "plain"], "kind": ["kind", "FileKind", "optional"], "mode": ["mode", "number", "optional"], "linkTarget": ["linkTarget", "bytes", "plain"], "size": ["size", "number", "plain"], "index": ["index", "number", "plain"]},
  "EntryPart": {"header": ["header", "EntryHeader", "optional"], "data": ["data", "bytes", "plain"], "last": ["last", "boolean", "plain"], "error": ["error", "FileError", "optional"]},
  "PutFilesRequest": {"sandboxId": ["sandboxId", "string", "plain"], "parts": ["parts", "EntryPart", "repeated"], "user": ["user", "string", "plain"]},
  "PutFilesResponse": {"written": ["written", "number", "plain"], "failures": ["failures", "PutFailure", "repeated"], "writtenInPlace": ["writtenInPlace", "number", "plain"]},
  "PutFailure": {"index": ["index", "number", "plain"], "error": ["error", "FileError", "optional"]},
  "GetFilesRequest": {"sandboxId": ["sandboxId", "string", "plain"], "paths": ["paths", "string", "repeated"], "recursive": ["recursive", "boolean", "plain"], "offset": ["offset", "number", "plain"], "length": ["length", "number", "optional"], "user": ["user", "string", "plain"]},
  "GetFilesResponse": {"parts": ["parts", "EntryPart", "repeated"]},
  "StatRequest": {"sandboxId": ["sandboxId", "string", "plain"], "path": ["path", "string", "plain"], "followLinks": ["followLinks", "boolean", "plain"], "user": ["user", "string", "plain"]},
  "StatResponse": {"info": ["info", "FileInfo", "optional"]},
  "ListDirRequest": {"sandboxId": ["sandboxId", "string", "plain"], "path": ["path", "string", "plain"], "pageToken": ["pageToken", "bytes", "plain"], "user": ["user", "string", "plain"]},
  "ListDirResponse": {"entries": ["entries", "FileInfo", "repeated"], "nextPageToken": ["nextPageToken", "bytes", "plain"]},
  "ReadTextRequest": {"sandboxId": ["sandboxId", "string", "plain"], "path": ["path", "string", "plain"], "offset": ["offset", "number", "plain"], "limit": ["limit", "number", "optional"], "cutNotice": ["cutNotice", "string", "plain"], "user": ["user", "string", "plain"], "latin1Fallback": ["latin1Fallback", "boolean", "plain"]},
  "ReadTextResponse": {"text": ["text", "TextPage", "optional"], "binary": ["binary", "bytes", "optional"], "empty": ["empty", "boolean", "optional"]},
  "TextPage": {"text": ["text", "string", "plain"], "startLine": ["startLine", "number", "plain"], "endLine": ["endLine", "number", "plain"], "nextOffset": ["nextOffset", "number", "optional"], "totalLines": ["totalLines", "number", "optional"], "cut": ["cut", "boolean", "plain"]},
  "GlobRequest": {"sandboxId": ["sandboxId", "string", "plain"], "pattern": ["pattern", "string", "plain"], "path": ["path", "string", "plain"], "user": ["user", "string", "plain"]},
  "GlobResponse": {"matches": ["matches", "FileInfo", "repeated"], "truncation": ["truncation", "Truncation", "optional"]},
  "GrepRequest": {"sandboxId": ["sandboxId", "string", "plain"], "pattern": ["pattern", "string", "plain"], "path": ["path", "string", "plain"], "glob": ["glob", "string", "plain"], "maxCount": ["maxCount", "number", "optional"], "user": ["user", "string", "plain"], "excludeDirs": ["excludeDirs", "string", "repeated"], "includeGit": ["includeGit", "boolean", "plain"]},
  "GrepResponse": {"matches": ["matches", "GrepMatch", "repeated"], "truncation": ["truncation", "Truncation", "optional"]},
  "GrepMatch": {"path": ["path", "string", "plain"], "line": ["line", "number", "plain"], "text": ["text", "string", "plain"], "cut": ["cut", "boolean", "plain"]},
  "EditFileRequest": {"sandboxId": ["sandboxId", "string", "plain"], "path": ["path", "string", "plain"], "oldText": ["oldText", "string", "plain"], "newText": ["newText", "string", "plain"], "replaceAll": ["replaceAll", "boolean", "plain"], "requestId": ["requestId", "string", "plain"], "bootId": ["bootId", "string", "plain"], "user": ["user", "string", "plain"], "latin1Fallback": ["latin1Fallback", "boolean", "plain"]},
  "EditFileResponse": {"occurrences": ["occurrences", "number", "plain"], "writtenInPlace": ["writtenInPlace", "boolean", "plain"]},
  "MakeDirRequest": {"sandboxId": ["sandboxId", "string", "plain"], "path": ["path", "string", "plain"], "mode": ["mode", "number", "optional"], "user": ["user", "string", "plain"]},
  "MakeDirResponse": {},
  "MovePathRequest": {"sandboxId": ["sandboxId", "string", "plain"], "source": ["source", "string", "plain"], "target": ["target", "string", "plain"], "requestId": ["requestId", "string", "plain"], "bootId": ["bootId", "string", "plain"], "user": ["user", "string", "plain"]},
  "MovePathResponse": {},
  "RemovePathRequest": {"sandboxId": ["sandboxId", "string", "plain"], "path": ["path", "string", "plain"], "recursive": ["recursive", "boolean", "plain"], "requestId": ["requestId", "string", "plain"], "bootId": ["bootId", "string", "plain"], "user": ["user", "string", "plain"]},
  "RemovePathResponse": {},
  "ListHistoryRequest": {"sandbox": ["sandbox", "string", "plain"], "identity": ["identity", "string", "plain"], "owner": ["owner", "string", "plain"], "since": ["since", "timestamp", "optional"], "newestFirst": ["newestFirst", "boolean", "plain"], "pageSize": ["pageSize", "number", "plain"], "pageToken": ["pageToken", "string", "plain"]},
  "ListHistoryResponse": {"events": ["events", "HistoryEvent", "repeated"], "nextPageToken": ["nextPageToken", "string", "plain"]},
  "HistoryEvent": {"time": ["time", "timestamp", "optional"], "kind": ["kind", "HistoryKind", "optional"], "sandboxId": ["sandboxId", "string", "plain"], "sandboxName": ["sandboxName", "string", "plain"], "owner": ["owner", "string", "plain"], "identity": ["identity", "string", "plain"], "tokenId": ["tokenId", "string", "plain"], "summary": ["summary", "string", "plain"], "user": ["user", "string", "plain"], "processId": ["processId", "string", "plain"], "command": ["command", "string", "plain"], "exit": ["exit", "Exit", "optional"], "outcomeUnknown": ["outcomeUnknown", "boolean", "plain"], "path": ["path", "string", "plain"], "target": ["target", "string", "plain"], "reason": ["reason", "string", "plain"], "count": ["count", "number", "plain"]},
  "ForwardPortRequest": {"sandboxId": ["sandboxId", "string", "plain"], "port": ["port", "number", "plain"], "data": ["data", "bytes", "plain"]},
  "ForwardPortResponse": {"data": ["data", "bytes", "plain"], "eof": ["eof", "boolean", "plain"]},
  "ExecRequest": {"sandboxId": ["sandboxId", "string", "plain"], "command": ["command", "string", "plain"], "argv": ["argv", "string", "repeated"], "cwd": ["cwd", "string", "plain"], "env": ["env", "string", "map"], "timeoutMs": ["timeout", "duration", "optional"], "stdin": ["stdin", "bytes", "plain"], "keepStdinOpen": ["keepStdinOpen", "boolean", "plain"], "mergeOutput": ["mergeOutput", "boolean", "plain"], "terminal": ["terminal", "TerminalSize", "optional"], "maxOutputBytes": ["maxOutputBytes", "number", "optional"], "processId": ["processId", "string", "plain"], "disconnectGraceMs": ["disconnectGrace", "duration", "optional"], "detach": ["detach", "boolean", "plain"], "capture": ["capture", "Capture", "optional"], "bootId": ["bootId", "string", "plain"], "outputOffset": ["outputOffset", "number", "plain"], "annotate": ["annotate", "boolean", "plain"], "user": ["user", "string", "plain"], "preferBash": ["preferBash", "boolean", "optional"], "cell": ["cell", "Cell", "optional"]},
  "RunResponse": {"stdout": ["stdout", "bytes", "plain"], "stderr": ["stderr", "bytes", "plain"], "exit": ["exit", "Exit", "optional"], "gaps": ["gaps", "Gap", "repeated"], "error": ["error", "string", "plain"], "results": ["results", "CellResult", "repeated"], "cellError": ["cellError", "CellError", "optional"]},
  "TerminalSize": {"rows": ["rows", "number", "plain"], "columns": ["columns", "number", "plain"]},
  "Capture": {"path": ["path", "string", "plain"], "maxInlineBytes": ["maxInlineBytes", "number", "plain"], "maxCaptureBytes": ["maxCaptureBytes", "number", "optional"]},
  "ProcessEvent": {"started": ["started", "Started", "optional"], "stdout": ["stdout", "Output", "optional"], "stderr": ["stderr", "Output", "optional"], "gap": ["gap", "Gap", "optional"], "exit": ["exit", "Exit", "optional"], "result": ["result", "CellResult", "optional"], "cellError": ["cellError", "CellError", "optional"], "note": ["note", "string", "plain"]},
  "Started": {"processId": ["processId", "string", "plain"], "pid": ["pid", "number", "plain"]},
  "Output": {"offset": ["offset", "number", "plain"], "data": ["data", "bytes", "plain"]},
  "Gap": {"offset": ["offset", "number", "plain"], "length": ["length", "number", "plain"], "cause": ["cause", "GapCause", "optional"], "lines": ["lines", "number", "plain"]},
  "Exit": {"code": ["code", "number", "plain"], "signal": ["signal", "number", "plain"], "timedOut": ["timedOut", "boolean", "plain"], "outOfMemory": ["outOfMemory", "boolean", "plain"], "truncated": ["truncated", "boolean", "plain"], "durationMs": ["duration", "duration", "optional"], "hitProcessLimit": ["hitProcessLimit", "boolean", "plain"], "diskFull": ["diskFull", "boolean", "plain"], "captured": ["captured", "boolean", "plain"], "cancelled": ["cancelled", "boolean", "plain"], "cell": ["cell", "CellExit", "optional"]},
  "AttachRequest": {"sandboxId": ["sandboxId", "string", "plain"], "processId": ["processId", "string", "plain"], "offset": ["offset", "number", "plain"], "passive": ["passive", "boolean", "plain"]},
  "WriteStdinRequest": {"sandboxId": ["sandboxId", "string", "plain"], "processId": ["processId", "string", "plain"], "offset": ["offset", "number", "optional"], "data": ["data", "bytes", "plain"], "close": ["close", "boolean", "plain"], "writer": ["writer", "number", "plain"]},
  "WriteStdinResponse": {"offset": ["offset", "number", "plain"]},
  "SignalRequest": {"sandboxId": ["sandboxId", "string", "plain"], "processId": ["processId", "string", "plain"], "signal": ["signal", "number", "plain"], "cancel": ["cancel", "boolean", "plain"], "requestId": ["requestId", "string", "plain"], "bootId": ["bootId", "string", "plain"]},
  "SignalResponse": {},
  "ResizeRequest": {"sandboxId": ["sandboxId", "string", "plain"], "processId": ["processId", "string", "plain"], "size": ["size", "TerminalSize", "optional"]},
  "ResizeResponse": {},
  "ListProcessesRequest": {"sandboxId": ["sandboxId", "string", "plain"], "includeOsProcesses": ["includeOsProcesses", "boolean", "plain"], "passive": ["passive", "boolean", "plain"]},
  "ListProcessesResponse": {"processes": ["processes", "ProcessInfo", "repeated"], "osProcesses": ["osProcesses", "OsProcessList", "optional"]},
  "OsProcessList": {"processes": ["processes", "OsProcess", "repeated"], "omitted": ["omitted", "number", "plain"]},
  "OsProcess": {"pid": ["pid", "number", "plain"], "parentPid": ["parentPid", "number", "plain"], "command": ["command", "string", "plain"], "user": ["user", "string", "plain"], "memoryBytes": ["memoryBytes", "number", "plain"], "cpuSeconds": ["cpuSeconds", "number", "plain"], "startedAt": ["startedAt", "timestamp", "optional"], "processId": ["processId", "string", "plain"]},
  "ReadLogsRequest": {"sandboxId": ["sandboxId", "string", "plain"]},
  "ReadLogsResponse": {"output": ["output", "bytes", "plain"], "exit": ["exit", "Exit", "optional"]},
  "ProcessInfo": {"processId": ["processId", "string", "plain"], "pid": ["pid", "number", "plain"], "command": ["command", "string", "plain"], "startedAt": ["startedAt", "timestamp", "optional"], "exit": ["exit", "Exit", "optional"], "outputBytes": ["outputBytes", "number", "plain"], "user": ["user", "string", "plain"]},
  "Sandbox": {"id": ["id", "string", "plain"], "name": ["name", "string", "plain"], "owner": ["owner", "string", "plain"], "containerId": ["containerId", "string", "plain"], "status": ["status", "SandboxStatus", "optional"], "stopReason": ["stopReason", "StopReason", "optional"], "stopDetail": ["stopDetail", "string", "plain"], "spec": ["spec", "SandboxSpec", "optional"], "fingerprint": ["fingerprint", "string", "plain"], "imageId": ["imageId", "string", "plain"], "workingDir": ["workingDir", "string", "plain"], "limits": ["limits", "Limits", "optional"], "createdAt": ["createdAt", "timestamp", "optional"], "startedAt": ["startedAt", "timestamp", "optional"], "expiresAt": ["expiresAt", "timestamp", "optional"], "stoppedAt": ["stoppedAt", "timestamp", "optional"], "adopted": ["adopted", "boolean", "plain"], "unenforced": ["unenforced", "string", "repeated"], "bootId": ["bootId", "string", "plain"], "description": ["description", "string", "plain"], "user": ["user", "string", "plain"], "services": ["services", "string", "map"], "parentId": ["parentId", "string", "plain"], "forkedFrom": ["forkedFrom", "string", "plain"], "keptOnStop": ["keptOnStop", "KeptOnStop", "optional"], "forkedWorkingDirOnly": ["forkedWorkingDirOnly", "boolean", "plain"]},
  "Limits": {"memoryBytes": ["memoryBytes", "number", "optional"], "cpus": ["cpus", "number", "optional"], "pids": ["pids", "number", "optional"], "maxLifetimeSeconds": ["maxLifetimeSeconds", "number", "optional"], "idleTimeoutSeconds": ["idleTimeoutSeconds", "number", "optional"], "diskBytes": ["diskBytes", "number", "optional"], "diskEnforcement": ["diskEnforcement", "DiskEnforcement", "optional"], "networkMode": ["networkMode", "string", "plain"], "allowHosts": ["allowHosts", "string", "repeated"], "readOnlyRoot": ["readOnlyRoot", "boolean", "plain"], "runtime": ["runtime", "string", "plain"], "profile": ["profile", "string", "plain"], "secrets": ["secrets", "Secret", "map"]},
  "CreateSandboxRequest": {"spec": ["spec", "SandboxSpec", "optional"], "getOrCreate": ["getOrCreate", "boolean", "plain"], "idempotencyKey": ["idempotencyKey", "string", "plain"]},
  "CreateSandboxResponse": {"sandbox": ["sandbox", "Sandbox", "optional"], "created": ["created", "boolean", "plain"]},
  "PullImageRequest": {"image": ["image", "string", "plain"], "platform": ["platform", "string", "plain"]},
  "PullImageResponse": {"status": ["status", "string", "plain"], "downloadedBytes": ["downloadedBytes", "number", "plain"], "totalBytes": ["totalBytes", "number", "plain"]},
  "GetSandboxRequest": {"sandboxId": ["sandboxId", "string", "plain"], "name": ["name", "string", "plain"]},
  "GetSandboxResponse": {"sandbox": ["sandbox", "Sandbox", "optional"]},
  "ListSandboxesRequest": {"labels": ["labels", "string", "map"], "pageSize": ["pageSize", "number", "plain"], "pageToken": ["pageToken", "string", "plain"]},
  "ListSandboxesResponse": {"sandboxes": ["sandboxes", "Sandbox", "repeated"], "nextPageToken": ["nextPageToken", "string", "plain"]},
  "WatchSandboxesRequest": {"labels": ["labels", "string", "map"]},
  "WatchSandboxesResponse": {"changed": ["changed", "Sandbox", "optional"], "removed": ["removed", "Sandbox", "optional"], "synced": ["synced", "boolean", "optional"]},
  "GetSandboxStatsRequest": {"sandboxId": ["sandboxId", "string", "plain"]},
  "GetSandboxStatsResponse": {"memoryBytes": ["memoryBytes", "number", "optional"], "cpuSeconds": ["cpuSeconds", "number", "optional"], "pids": ["pids", "number", "optional"], "diskBytes": ["diskBytes", "number", "optional"], "measuredAt": ["measuredAt", "timestamp", "optional"]},
  "BatchGetSandboxStatsRequest": {"sandboxIds": ["sandboxIds", "string", "repeated"]},
  "BatchGetSandboxStatsResponse": {"stats": ["stats", "GetSandboxStatsResponse", "map"]},
  "CheckHostRequest": {},
  "CheckHostResponse": {"checks": ["checks", "HostCheck", "repeated"]},
  "HostCheck": {"name": ["name", "string", "plain"], "result": ["result", "HostCheckResult", "optional"], "detail": ["detail", "string", "plain"], "remedy": ["remedy", "string", "plain"]},
  "StartSandboxRequest": {"sandboxId": ["sandboxId", "string", "plain"]},
  "StartSandboxResponse": {"sandbox": ["sandbox", "Sandbox", "optional"]},
  "StopSandboxRequest": {"sandboxId": ["sandboxId", "string", "plain"]},
  "StopSandboxResponse": {"sandbox": ["sandbox", "Sandbox", "optional"]},
  "EndProcessesRequest": {"sandboxId": ["sandboxId", "string", "plain"]},
  "EndProcessesResponse": {},
  "ExtendSandboxRequest": {"sandboxId": ["sandboxId", "string", "plain"], "durationMs": ["duration", "duration", "optional"]},
  "ExtendSandboxResponse": {"sandbox": ["sandbox", "Sandbox", "optional"]},
  "UpdateSandboxRequest": {"id": ["id", "string", "plain"], "secrets": ["secrets", "Secret", "map"], "removeSecrets": ["removeSecrets", "string", "repeated"], "allowHosts": ["allowHosts", "HostList", "optional"]},
  "HostList": {"hosts": ["hosts", "string", "repeated"]},
  "UpdateSandboxResponse": {"sandbox": ["sandbox", "Sandbox", "optional"]},
  "DestroyRequest": {"sandboxId": ["sandboxId", "string", "plain"], "idempotencyKey": ["idempotencyKey", "string", "plain"], "name": ["name", "string", "plain"]},
  "DestroyResponse": {},
  "AdoptSandboxRequest": {"container": ["container", "string", "plain"]},
  "AdoptSandboxResponse": {"sandbox": ["sandbox", "Sandbox", "optional"]},
  "ForkSandboxRequest": {"id": ["id", "string", "plain"], "count": ["count", "number", "plain"], "requestId": ["requestId", "string", "plain"]},
  "ForkSandboxResponse": {"sandboxes": ["sandboxes", "Sandbox", "repeated"]},
  "Snapshot": {"name": ["name", "string", "plain"], "image": ["image", "string", "plain"], "owner": ["owner", "string", "plain"], "sizeBytes": ["sizeBytes", "number", "plain"], "createdAt": ["createdAt", "timestamp", "optional"]},
  "SnapshotSandboxRequest": {"sandboxId": ["sandboxId", "string", "plain"], "name": ["name", "string", "plain"], "requestId": ["requestId", "string", "plain"]},
  "SnapshotSandboxResponse": {"snapshot": ["snapshot", "Snapshot", "optional"]},
  "ListSnapshotsRequest": {},
  "ListSnapshotsResponse": {"snapshots": ["snapshots", "Snapshot", "repeated"]},
  "DeleteSnapshotRequest": {"name": ["name", "string", "plain"], "owner": ["owner", "string", "plain"]},
  "DeleteSnapshotResponse": {},
  "SandboxSpec": {"image": ["image", "string", "plain"], "name": ["name", "string", "plain"], "workingDir": ["workingDir", "string", "plain"], "keepImageWorkingDir": ["keepImageWorkingDir", "boolean", "plain"], "maxLifetimeSeconds": ["maxLifetimeSeconds", "number", "optional"], "memLimit": ["memLimit", "string", "plain"], "cpus": ["cpus", "number", "optional"], "unlimitedCpus": ["unlimitedCpus", "boolean", "plain"], "pidsLimit": ["pidsLimit", "number", "optional"], "unlimitedPids": ["unlimitedPids", "boolean", "plain"], "networkMode": ["networkMode", "string", "plain"], "noNewPrivileges": ["noNewPrivileges", "boolean", "optional"], "capDropAll": ["capDropAll", "boolean", "optional"], "capAdd": ["capAdd", "string", "repeated"], "volumes": ["volumes", "Volume", "repeated"], "labels": ["labels", "string", "map"], "env": ["env", "string", "map"], "user": ["user", "string", "plain"], "shell": ["shell", "string", "repeated"], "platform": ["platform", "string", "plain"], "shmSize": ["shmSize", "string", "plain"], "readOnlyRoot": ["readOnlyRoot", "boolean", "plain"], "runtime": ["runtime", "string", "plain"], "idleTimeoutSeconds": ["idleTimeoutSeconds", "number", "optional"], "diskLimit": ["diskLimit", "string", "plain"], "allowHosts": ["allowHosts", "string", "repeated"], "profile": ["profile", "string", "plain"], "resumeOnUse": ["resumeOnUse", "boolean", "plain"], "secrets": ["secrets", "Secret", "map"], "runEntrypoint": ["runEntrypoint", "boolean", "plain"], "entrypoint": ["entrypoint", "CommandLine", "optional"], "command": ["command", "CommandLine", "optional"], "ready": ["ready", "CommandLine", "optional"], "readyTimeoutSeconds": ["readyTimeoutSeconds", "number", "optional"], "services": ["services", "Service", "map"], "aliases": ["aliases", "string", "repeated"]},
  "CommandLine": {"text": ["text", "string", "plain"], "argv": ["argv", "string", "repeated"]},
  "Service": {"image": ["image", "string", "plain"], "entrypoint": ["entrypoint", "CommandLine", "optional"], "command": ["command", "CommandLine", "optional"], "env": ["env", "string", "map"], "ready": ["ready", "CommandLine", "optional"], "readyTimeoutSeconds": ["readyTimeoutSeconds", "number", "optional"], "dependsOn": ["dependsOn", "string", "repeated"], "oneShot": ["oneShot", "boolean", "plain"], "aliases": ["aliases", "string", "repeated"], "user": ["user", "string", "plain"], "workingDir": ["workingDir", "string", "plain"], "profile": ["profile", "string", "plain"], "memLimit": ["memLimit", "string", "plain"], "cpus": ["cpus", "number", "optional"], "pidsLimit": ["pidsLimit", "number", "optional"], "diskLimit": ["diskLimit", "string", "plain"], "shmSize": ["shmSize", "string", "plain"], "capAdd": ["capAdd", "string", "repeated"], "volumes": ["volumes", "Volume", "repeated"], "readOnlyRoot": ["readOnlyRoot", "boolean", "plain"], "platform": ["platform", "string", "plain"]},
  "Secret": {"value": ["value", "string", "plain"], "name": ["name", "string", "plain"], "hosts": ["hosts", "string", "repeated"], "headers": ["headers", "string", "repeated"]},
  "Volume": {"source": ["source", "string", "plain"], "target": ["target", "string", "plain"], "writable": ["writable", "boolean", "plain"]},
};

export const enums: Record<string, Record<string, string>> = {
  "Capability": {"CAPABILITY_CREATE": "create", "CAPABILITY_INSPECT": "inspect", "CAPABILITY_CONTROL": "control", "CAPABILITY_DESTROY": "destroy", "CAPABILITY_ADOPT": "adopt", "CAPABILITY_SNAPSHOT": "snapshot", "CAPABILITY_EXEC": "exec", "CAPABILITY_FILES_READ": "files.read", "CAPABILITY_FILES_WRITE": "files.write", "CAPABILITY_FORWARD": "forward", "CAPABILITY_DELEGATE": "delegate", "CAPABILITY_AUTHENTICATED": "authenticated", "CAPABILITY_UPDATE": "update", "CAPABILITY_BUILD": "build", "CAPABILITY_REVOKE": "revoke", "CAPABILITY_HISTORY": "history"},
  "ErrorReason": {"ERROR_REASON_INVALID_ARGUMENT": "INVALID_ARGUMENT", "ERROR_REASON_UNAUTHENTICATED": "UNAUTHENTICATED", "ERROR_REASON_INVALID_TOKEN": "INVALID_TOKEN", "ERROR_REASON_CAPABILITY_MISSING": "CAPABILITY_MISSING", "ERROR_REASON_POLICY_DENIED": "POLICY_DENIED", "ERROR_REASON_QUOTA_EXCEEDED": "QUOTA_EXCEEDED", "ERROR_REASON_OVERLOADED": "OVERLOADED", "ERROR_REASON_LIMIT_EXCEEDED": "LIMIT_EXCEEDED", "ERROR_REASON_SANDBOX_NOT_FOUND": "SANDBOX_NOT_FOUND", "ERROR_REASON_SANDBOX_NOT_RUNNING": "SANDBOX_NOT_RUNNING", "ERROR_REASON_NAME_IN_USE": "NAME_IN_USE", "ERROR_REASON_SPEC_MISMATCH": "SPEC_MISMATCH", "ERROR_REASON_IMAGE_NOT_FOUND": "IMAGE_NOT_FOUND", "ERROR_REASON_SNAPSHOT_NOT_FOUND": "SNAPSHOT_NOT_FOUND", "ERROR_REASON_CONTAINER_NOT_FOUND": "CONTAINER_NOT_FOUND", "ERROR_REASON_UNSUPPORTED": "UNSUPPORTED", "ERROR_REASON_NOT_ENFORCED": "NOT_ENFORCED", "ERROR_REASON_START_FAILED": "START_FAILED", "ERROR_REASON_ENGINE_UNAVAILABLE": "ENGINE_UNAVAILABLE", "ERROR_REASON_ENGINE_ERROR": "ENGINE_ERROR", "ERROR_REASON_GUEST_UNREACHABLE": "GUEST_UNREACHABLE", "ERROR_REASON_NODE_LOST": "NODE_LOST", "ERROR_REASON_GUEST_PROTOCOL": "GUEST_PROTOCOL", "ERROR_REASON_SHUTTING_DOWN": "SHUTTING_DOWN", "ERROR_REASON_PROCESS_NOT_FOUND": "PROCESS_NOT_FOUND", "ERROR_REASON_SPAWN_FAILED": "SPAWN_FAILED", "ERROR_REASON_STDIN_CLOSED": "STDIN_CLOSED", "ERROR_REASON_NO_TERMINAL": "NO_TERMINAL", "ERROR_REASON_PORT_UNREACHABLE": "PORT_UNREACHABLE", "ERROR_REASON_FILE_NOT_FOUND": "FILE_NOT_FOUND", "ERROR_REASON_FILE_PERMISSION_DENIED": "FILE_PERMISSION_DENIED", "ERROR_REASON_IS_DIRECTORY": "IS_DIRECTORY", "ERROR_REASON_NOT_A_DIRECTORY": "NOT_A_DIRECTORY", "ERROR_REASON_NOT_A_FILE": "NOT_A_FILE", "ERROR_REASON_NOT_TEXT": "NOT_TEXT", "ERROR_REASON_FILE_TOO_LARGE": "FILE_TOO_LARGE", "ERROR_REASON_NO_SPACE": "NO_SPACE", "ERROR_REASON_FILE_IO": "FILE_IO", "ERROR_REASON_TEXT_NOT_FOUND": "TEXT_NOT_FOUND", "ERROR_REASON_TEXT_AMBIGUOUS": "TEXT_AMBIGUOUS", "ERROR_REASON_OFFSET_OUT_OF_RANGE": "OFFSET_OUT_OF_RANGE", "ERROR_REASON_INVALID_PATTERN": "INVALID_PATTERN", "ERROR_REASON_INTERNAL": "INTERNAL", "ERROR_REASON_SNAPSHOT_IN_USE": "SNAPSHOT_IN_USE", "ERROR_REASON_OUTCOME_UNKNOWN": "OUTCOME_UNKNOWN", "ERROR_REASON_USER_NOT_ALLOWED": "USER_NOT_ALLOWED", "ERROR_REASON_BUILD_FAILED": "BUILD_FAILED", "ERROR_REASON_BUILD_TIMED_OUT": "BUILD_TIMED_OUT", "ERROR_REASON_BUILD_CONTEXT_NOT_FOUND": "BUILD_CONTEXT_NOT_FOUND", "ERROR_REASON_NOT_READY": "NOT_READY", "ERROR_REASON_REVOCATIONS_UNREADABLE": "REVOCATIONS_UNREADABLE"},
  "FileKind": {"FILE_KIND_FILE": "file", "FILE_KIND_DIRECTORY": "directory", "FILE_KIND_SYMLINK": "symlink", "FILE_KIND_OTHER": "other"},
  "Truncation": {"TRUNCATION_BUDGET": "budget", "TRUNCATION_UNREADABLE": "unreadable"},
  "HistoryKind": {"HISTORY_KIND_GAP": "gap", "HISTORY_KIND_CREATED": "created", "HISTORY_KIND_ADOPTED": "adopted", "HISTORY_KIND_STARTED": "started", "HISTORY_KIND_STOPPED": "stopped", "HISTORY_KIND_DESTROYED": "destroyed", "HISTORY_KIND_EXTENDED": "extended", "HISTORY_KIND_UPDATED": "updated", "HISTORY_KIND_SNAPSHOT": "snapshot", "HISTORY_KIND_COMMAND": "command", "HISTORY_KIND_CELL": "cell", "HISTORY_KIND_FILE_WRITTEN": "file_written", "HISTORY_KIND_FILE_MOVED": "file_moved", "HISTORY_KIND_FILE_REMOVED": "file_removed", "HISTORY_KIND_DIRECTORY_MADE": "directory_made", "HISTORY_KIND_HOST_REACHED": "host_reached", "HISTORY_KIND_HOST_REFUSED": "host_refused", "HISTORY_KIND_HOST_FAILED": "host_failed"},
  "GapCause": {"GAP_CAUSE_OUTPUT_CAP": "output_cap", "GAP_CAUSE_DROPPED": "dropped", "GAP_CAUSE_CAPTURED": "captured"},
  "KeptOnStop": {"KEPT_ON_STOP_ALL_FILES": "all_files", "KEPT_ON_STOP_WORKING_DIR": "working_dir", "KEPT_ON_STOP_NOTHING": "nothing"},
  "SandboxStatus": {"SANDBOX_STATUS_CREATING": "creating", "SANDBOX_STATUS_CREATED": "created", "SANDBOX_STATUS_RUNNING": "running", "SANDBOX_STATUS_STOPPED": "stopped", "SANDBOX_STATUS_PAUSED": "paused"},
  "StopReason": {"STOP_REASON_REQUESTED": "requested", "STOP_REASON_EXPIRED": "expired", "STOP_REASON_IDLE": "idle", "STOP_REASON_OUT_OF_MEMORY": "out_of_memory", "STOP_REASON_DISK_LIMIT": "disk_limit", "STOP_REASON_KILLED": "killed", "STOP_REASON_FAILED": "failed", "STOP_REASON_EVICTED": "evicted", "STOP_REASON_DELETED": "deleted", "STOP_REASON_PARENT_STOPPED": "parent_stopped"},
  "DiskEnforcement": {"DISK_ENFORCEMENT_QUOTA": "quota", "DISK_ENFORCEMENT_WATCHED": "watched"},
  "HostCheckResult": {"HOST_CHECK_RESULT_PASSED": "passed", "HOST_CHECK_RESULT_WARNING": "warning", "HOST_CHECK_RESULT_FAILED": "failed"},
};
