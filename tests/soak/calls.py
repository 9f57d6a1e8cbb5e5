"""The mixed calls. Each checks its own result."""

import hashlib

from sandgate import FileError
from soak.fleet import run


class Caller:
    """Has files of its own in every sandbox, and remembers what each of them may hold."""

    def __init__(self, number, chance):
        self._number = number
        self._chance = chance
        self._count = 0
        self._may_hold = {}

    def call(self, slot):
        self._count += 1
        self._mark = f"{self._number}-{self._count}"
        self._sandbox = slot.sandbox
        self._ledger = slot.ledgers[self._sandbox.id]
        weights = {
            self._leave_mark: 25,
            self._pipe: 15,
            self._stream: 3,
            self._write: 20,
            self._read: 20,
            self._edit: 7,
            self._grep: 7,
            self._inspect: 3,
        }
        self._chance.choices(list(weights), list(weights.values()))[0]()

    def _leave_mark(self):
        self._ledger.doubtful.add(self._mark)
        code = self._chance.randrange(4)
        command = f"{self._ledger.command(self._mark)}; printf {self._mark} >&2; exit {code}"
        done = run(self._sandbox, command)
        assert (done.exit_code, done.stdout, done.stderr) == (code, b"", self._mark.encode()), done
        self._ledger.confirmed.add(self._mark)

    def _pipe(self):
        data = self._chance.randbytes(self._chance.choice((0, 1, 5000, 70_000, 300_000)))
        done = run(self._sandbox, ["cat"], stdin=data)
        assert (done.exit_code, done.stdout) == (0, data), len(done.stdout)

    def _stream(self):
        last = self._chance.randrange(50_000)
        done = run(self._sandbox, f"seq 0 {last}; sleep 0.05; seq 0 {last}")
        expected = "".join(f"{number}\n" for number in range(last + 1)).encode() * 2
        assert done.stdout == expected, (len(done.stdout), len(expected))

    def _inspect(self):
        assert self._sandbox.refresh().name == self._sandbox.name

    def _file(self):
        path = f"{self._chance.choice(('/workspace', '/tmp'))}/{self._number}.txt"
        return path, self._may_hold.setdefault((self._sandbox.id, path), {None})

    def _content(self):
        return f"mark {self._mark}\n{hashlib.sha256(self._mark.encode()).hexdigest()}\n"

    def _write(self):
        path, possible = self._file()
        possible.add(content := self._content())
        self._sandbox.write_file(path, content)
        possible.intersection_update({content})

    def _read(self):
        path, possible = self._file()
        found = _unless_absent(lambda: self._sandbox.read_file(path).decode())
        assert found in possible, (path, found, possible)

    def _edit(self):
        path, possible = self._file()
        if len(possible) > 1 or None in possible:
            self._write()
            return
        (old,), new = possible, self._content()
        possible.add(new)
        assert self._sandbox.edit_file(path, old, new) == 1
        possible.remove(old)

    def _grep(self):
        path, possible = self._file()
        found = _unless_absent(lambda: self._sandbox.grep("mark ", path).matches[0].text)
        first_lines = {content and content.split("\n")[0] for content in possible}
        assert found in first_lines, (path, found, possible)


def _unless_absent(call):
    try:
        return call()
    except FileError as error:
        if error.code != "FILE_NOT_FOUND":
            raise
        return None
