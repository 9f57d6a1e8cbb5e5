// Repeats work for as long as a view is open.

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Runs `work`, and again after each pause, until `signal` aborts. A hidden tab asks for nothing.
export async function poll({ signal, milliseconds, work, onError }) {
  while (!signal?.aborted) {
    if (document.hidden) {
      await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
      continue;
    }
    try {
      await work();
    } catch (error) {
      if (!signal?.aborted) onError(error);
    }
    await pause(milliseconds);
  }
}
