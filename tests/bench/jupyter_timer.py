"""Runs in a sandbox, and prints how long each of COUNT cells takes: `warm|first COUNT`."""

import sys
import time

from jupyter_client.manager import start_new_kernel


def run_cell(client):
    messages = []
    client.execute_interactive("1 + 1", output_hook=messages.append)
    values = [each["content"]["data"] for each in messages if each["msg_type"] == "execute_result"]
    assert values == [{"text/plain": "2"}], values


mode, count = sys.argv[1], int(sys.argv[2])
for _ in range(count if mode == "first" else 1):
    began = time.perf_counter()
    manager, client = start_new_kernel()
    run_cell(client)
    if mode == "first":
        print(time.perf_counter() - began)
    for _ in range(count if mode == "warm" else 0):
        began = time.perf_counter()
        run_cell(client)
        print(time.perf_counter() - began)
    client.stop_channels()
    manager.shutdown_kernel(now=True)
