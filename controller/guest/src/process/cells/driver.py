"""Runs a context's cells, under the image's own Python: 3.8 or newer, with nothing installed.

Descriptor 3 is a socket to the guest. For each cell the guest sends a 4-byte length and the code,
with the cell's stdout and stderr attached. The driver answers with frames of a kind, a 4-byte
length and a body: `S` when the cell can be interrupted, `R` for each CellResult, which the guest
acknowledges with one byte, and at the end `D`, or `E` with a CellError.
"""

from __future__ import annotations

import sys

# The working directory comes first on the path, and a file there, such as `token.py`, must not
# take the place of a module that the driver needs.
user_path = sys.path[:]
sys.path[:] = filter(None, user_path)

import ast
import base64
import builtins
import contextlib
import importlib.machinery
import io
import json
import linecache
import os
import signal
import socket
import struct
import threading
import traceback
import types

sys.path[:] = user_path

# Importing these would slow the first cell.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Callable, Coroutine
    from typing import Any

MAX_RESULT_BYTES = 2 << 20
MAX_PLAIN_TEXT_BYTES = 1 << 20
MAX_ERROR_TEXT_BYTES = 32 << 10
MAX_NAME_BYTES = 256
MAX_FIGURE_PIXELS = 2000
# No code can spell this name.
VALUE_NAME = "<value>"
REPR_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
}
BINARY_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


def encode(text: str, max_bytes: int = sys.maxsize) -> bytes:
    """As valid UTF-8. Past `max_bytes`, the middle is left out."""
    data = text.encode(errors="backslashreplace")
    if len(data) <= max_bytes:
        return data
    head, tail = data[: max_bytes // 2], data[-max_bytes // 2 :]
    note = f"\n... [{len(data) - max_bytes} bytes truncated] ...\n".encode()
    return (head + note + tail).decode(errors="ignore").encode()


def field(number: int, data: bytes) -> bytes:
    """A length-delimited field of protobuf."""
    header, length = [number << 3 | 2], len(data)
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length]) + data


def formats_of(value: Any) -> dict[str, Any]:
    """By the conventions of IPython, which pandas, Pillow, SymPy and others follow."""

    def ask(method: str, **arguments: None) -> Any:
        # On the type, since a class has these methods unbound, and a mock claims to have them all.
        if not hasattr(type(value), method):
            return None
        try:
            data = getattr(value, method)(**arguments)
        except NotImplementedError:
            return None
        except Exception as error:
            print(f"{type(value).__name__}.{method} failed: {error!r}", file=sys.stderr)
            return None
        # A pair also has metadata.
        return data[0] if isinstance(data, tuple) else data

    formats = dict(ask("_repr_mimebundle_", include=None, exclude=None) or {})
    for mime_type, method in REPR_METHODS.items():
        formats[mime_type] = formats.get(mime_type) or ask(method)
    if isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
        formats["image/png"] = render(value)
    formats["text/plain"] = formats.get("text/plain") or repr(value)
    return {mime_type: data for mime_type, data in formats.items() if data is not None}


def encode_result(formats: dict[str, Any], is_value: bool) -> bytes:
    entries = []
    for mime_type, data in formats.items():
        if mime_type in BINARY_TYPES:
            number, content = 3, base64.b64decode(data) if isinstance(data, str) else bytes(data)
        else:
            text = data.decode(errors="replace") if isinstance(data, bytes) else data
            text = text if isinstance(text, str) else json.dumps(text, default=str)
            limit = MAX_PLAIN_TEXT_BYTES if mime_type == "text/plain" else sys.maxsize
            number, content = 2, encode(text, limit)
        name = encode(mime_type, MAX_NAME_BYTES)
        entries.append((field(number, field(1, name) + field(2, content)), field(5, name)))
    # The small formats come first, so that a large one cannot push them out.
    entries.sort(key=lambda pair: len(pair[0]))
    body = bytes([4 << 3, is_value])
    room = MAX_RESULT_BYTES - sum(len(left_out) for _, left_out in entries)
    for entry, left_out in entries:
        body += entry if len(body) + len(entry) <= room else left_out
    return body


def render(figure: Any) -> bytes:
    dpi = min(figure.dpi, MAX_FIGURE_PIXELS / max(figure.get_size_inches()))
    while True:
        image = io.BytesIO()
        figure.savefig(image, format="png", bbox_inches="tight", dpi=dpi)
        if image.tell() < MAX_RESULT_BYTES * 0.9:
            break
        dpi *= 0.6
    # matplotlib marks a figure as stale when it changes.
    figure.stale, figure._sandgate_shown = False, True
    return image.getvalue()


def has_value(statement: Any, lines: list[str]) -> bool:
    """As in a notebook, a semicolon hides the value of an expression."""
    rest = lines[statement.end_lineno - 1].encode()[statement.end_col_offset :]
    return isinstance(statement, ast.Expr) and not rest.lstrip().startswith(b";")


def is_users(filename: str) -> bool:
    is_installed = "-packages/" in filename or filename.startswith(os.path.dirname(os.__file__))
    return filename.startswith("<cell ") or (os.path.isabs(filename) and not is_installed)


def encode_error(error: BaseException) -> bytes:
    name, message, lines = type(error).__name__, "", []
    # An exception that cannot be formatted must not end the interpreter.
    with contextlib.suppress(Exception):
        report = traceback.TracebackException.from_exception(error)
        unvisited = [report]
        while unvisited:
            each = unvisited.pop()
            each.stack[:] = [frame for frame in each.stack if is_users(frame.filename)]
            related = [each.__cause__, each.__context__, *(getattr(each, "exceptions", None) or ())]
            unvisited.extend(filter(None, related))
        message = str(report)
        lines = list(report.format())
    return (
        field(2, encode(name, MAX_NAME_BYTES))
        + field(3, encode(message, MAX_ERROR_TEXT_BYTES))
        + field(4, encode("".join(lines), MAX_ERROR_TEXT_BYTES))
    )


def system(command: str, original: Callable[[str], int] = os.system) -> int:
    """`os.system` ignores an interrupt while it waits, and the cell would go on after a cancel."""
    if (status := original(command)) == signal.SIGINT:
        raise KeyboardInterrupt
    return status


def prefer_fork(context: Any) -> None:
    """A worker that is not forked cannot find the functions that cells define."""
    context._default_context._default_context = context._concrete_contexts["fork"]


class ImportHooks:
    """Adjusts a library once a cell has imported it. A variable would reach child processes too."""

    def __init__(self, hooks: dict[str, Callable[[Any], None]]) -> None:
        self.hooks = hooks

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec: Any = name in self.hooks and importlib.machinery.PathFinder.find_spec(name, path)
        if not (spec and spec.loader):
            return None
        load = spec.loader.exec_module

        def load_and_adjust(module: types.ModuleType) -> None:
            load(module)
            if module.__name__ == name:
                with contextlib.suppress(AttributeError):
                    self.hooks[name](module)

        spec.loader.exec_module = load_and_adjust
        return spec


class Driver:
    def __init__(self) -> None:
        self.socket = socket.socket(fileno=3)
        self.socket.set_inheritable(False)
        self.socket.setblocking(True)
        self.pid = os.getpid()
        self.namespace = vars(sys.modules["__main__"])
        self.loop: asyncio.AbstractEventLoop | None = None
        # Held while a frame is sent, since a cell's threads may display too.
        self.lock = threading.RLock()
        self.in_cell = self.interruptible = self.interrupt_deferred = False

    def serve(self) -> None:
        for number in range(1, sys.maxsize):
            code = self.receive_cell()
            signal.signal(signal.SIGINT, self.on_interrupt)
            self.in_cell, self.interrupt_deferred = True, False
            self.send(b"S")
            error = self.run_cell(code, f"<cell {number}>")
            # An alarm's handler would raise outside any cell.
            signal.alarm(0)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            if os.getpid() != self.pid:
                os._exit(bool(error))  # A child that the cell forked has run to the cell's end.
            with self.lock:
                self.in_cell = False
                self.send(b"E" if error else b"D", error)

    def receive_cell(self) -> str:
        header, ancillary, _, _ = self.socket.recvmsg(4, socket.CMSG_SPACE(8))
        if not header:
            os._exit(0)
        pipes = struct.unpack("2i", ancillary[0][2])
        for descriptor, pipe in enumerate(pipes, 1):
            os.dup2(pipe, descriptor)
        for pipe in {*pipes} - {1, 2}:
            os.close(pipe)
        code, length = bytearray(), int.from_bytes(header, "big")
        while len(code) < length:
            code += self.socket.recv(length - len(code)) or os._exit(0)
        return code.decode("utf-8-sig")

    def send(self, kind: bytes, body: bytes = b"") -> None:
        self.socket.sendall(kind + len(body).to_bytes(4, "big") + body)

    def on_interrupt(self, *_: object) -> None:
        self.interrupt_deferred = not self.interruptible
        if self.interruptible:
            raise KeyboardInterrupt

    def allow_interrupts(self) -> None:
        self.interruptible = True
        if self.interrupt_deferred:
            self.on_interrupt()

    def run_cell(self, code: str, filename: str) -> bytes:
        """Gives the encoded error, or nothing."""
        try:
            try:
                self.allow_interrupts()
                self.execute(code, filename)
                self.show_figures()
            except Exception:
                with contextlib.suppress(Exception):
                    self.show_figures()
                raise
            finally:
                self.interruptible = False
        except BaseException as error:
            self.interruptible = False
            self.close_figures()
            return encode_error(error)
        return b""

    def execute(self, code: str, filename: str) -> None:
        # Tracebacks and `inspect` find the lines here. Only these characters end a line of code.
        lines = code.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        linecache.cache[filename] = (len(code), None, [f"{line}\n" for line in lines], filename)

        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree: Any = compile(code, filename, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        if tree.body and has_value(last := tree.body[-1], lines):
            target = ast.copy_location(ast.Name(VALUE_NAME, ast.Store()), last)
            tree.body[-1] = ast.copy_location(ast.Assign([target], last.value), last)
        # Only code that awaits gives something, which is a coroutine.
        if coroutine := eval(compile(tree, filename, "exec", flags, True), self.namespace):
            self.wait_for(coroutine)
        value = self.namespace.pop(VALUE_NAME, None)
        if value is not None:
            vars(builtins)["_"] = value
            self.show(value, is_value=True)

    def wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        """The loop runs only during a cell that awaits, so other cells can call `asyncio.run`."""
        import asyncio

        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            self.loop.run_until_complete(task)
        except KeyboardInterrupt as interrupt:
            if frame := getattr(coroutine, "cr_frame", None):
                waiting_at = types.TracebackType(None, frame, frame.f_lasti, frame.f_lineno)
                raise interrupt.with_traceback(waiting_at) from None
            raise
        finally:
            # An interrupted cell must not go on during the next one.
            if task.cancel():
                self.loop.run_until_complete(asyncio.wait([task]))

    def display(self, *values: object, **_: object) -> None:
        """Adds each value to the cell's results."""
        for value in values:
            self.show(value, is_value=False)

    def show(self, value: object, is_value: bool) -> None:
        if os.getpid() != self.pid:
            return print(repr(value))
        body = encode_result(formats_of(value), is_value)
        # An interrupt in the middle of a frame would break the protocol.
        defers = self.interruptible and threading.current_thread() is threading.main_thread()
        if defers:
            self.interruptible = False
        with self.lock:
            if self.in_cell:
                self.send(b"R", body)
                self.socket.recv(1)
        if defers:
            self.allow_interrupts()

    def show_figures(self, *_: object, **__: object) -> None:
        """Adds matplotlib's open figures to the cell's results, and closes them."""
        pyplot = sys.modules.get("matplotlib.pyplot")
        for figure in map(pyplot.figure, pyplot.get_fignums()) if pyplot else ():
            is_empty = len(figure.get_children()) <= 1
            if not is_empty and (figure.stale or not hasattr(figure, "_sandgate_shown")):
                self.display(figure)
        self.close_figures()

    def close_figures(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            with contextlib.suppress(Exception):
                pyplot.close("all")


def main() -> None:
    driver = Driver()
    del driver.namespace["os"], driver.namespace["sys"]
    vars(builtins)["display"] = driver.display
    vars(os)["system"] = system
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    hooks: dict[str, Callable[[Any], None]] = {
        # A function, since pyplot sets attributes on it.
        "matplotlib.pyplot": lambda pyplot: setattr(
            pyplot, "show", lambda *_, **__: driver.show_figures()
        ),
        "IPython.display": lambda module: setattr(module, "display", driver.display),
        "multiprocessing.context": prefer_fork,
        # Outside a notebook, pandas hides the columns that do not fit in 80 characters.
        "pandas": lambda pandas: pandas.set_option("display.max_columns", 20, "display.width", 200),
    }
    sys.meta_path.insert(0, ImportHooks(hooks))
    driver.serve()


main()
