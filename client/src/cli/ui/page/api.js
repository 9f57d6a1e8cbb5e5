// Calls to `sandgate ui`, which makes them with the user's certificate.

export class ApiError extends Error {
  constructor({ reason, message }) {
    super(message);
    this.reason = reason;
  }
}

// Moves the token out of the address, so that it is not copied or shown along with it. The tab's
// storage belongs to this port alone, and outlasts a reload.
export function takeToken() {
  const [, token] = location.hash.match(/^#token=(\w+)$/) ?? [];
  if (!token) return false;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", "/");
  return true;
}

async function send(name, fields, signal) {
  const response = await fetch("/api", {
    method: "POST",
    headers: { authorization: `Bearer ${sessionStorage.getItem("token")}` },
    body: JSON.stringify({ call: name, ...fields }),
    signal,
  }).catch(() => {
    throw new Error("`sandgate ui` does not answer. Run it again, and open its new address");
  });
  if (!response.ok) throw new ApiError((await response.json()).error);
  return response;
}

export async function call(name, fields, signal) {
  return (await send(name, fields, signal)).json();
}

// Yields the messages of a call that answers with lines of JSON.
export async function* stream(name, fields, signal) {
  const { body } = await send(name, fields, signal);
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    let rest = "";
    for (let read; !(read = await reader.read()).done; ) {
      const lines = (rest + read.value).split("\n");
      rest = lines.pop();
      for (const message of lines.map((line) => JSON.parse(line))) {
        if (message.error) throw new ApiError(message.error);
        yield message;
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
