"""The TypeScript client has no TOML library, so it is held to what the Python client reads."""

import json
import os
import random
import subprocess

from harness import ROOT
from sandgate import ConfigError
from sandgate._config import load_config

CLEAN = 'version = 1\nendpoint = "h:7464"\nca = "ca.pem"\ncert = "cert.pem"\nkey = "key.pem"\n'
SAVED_BY_USERS = [
    "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
    CLEAN.replace('"', "'").rstrip(),
    '# The team\'s "gate"\n' + CLEAN.replace("\n", ' # it\'s = "so"\n\t'),
    CLEAN.replace(" = ", "=").replace("ca=", '"ca"\t=').replace("key=", "'key'="),
    CLEAN.replace('"h:7464"', '" https://[::1]:7464/ "') + 'server_name = "gate"',
    CLEAN.replace('"ca.pem"', "'C:\\Users\\me #1\\ca.pem'"),
    CLEAN.replace("ca.pem", '../\\u00e9 é\\\\\\"\\t#=.pem').replace("key.pem", "/k.pem"),
]
MISTAKES = {
    CLEAN.replace("ca.pem", "C:\\Users\\ca.pem"): "line 3: a bad escape",
    CLEAN.replace('"h:7464"', "h:7464"): "line 2: expected",
    CLEAN.replace('"ca.pem"', "“ca.pem”"): "line 3: expected",
    f"[client]\n{CLEAN}": "line 1: expected",
    CLEAN + 'ca = "x"': "line 6: ca is given twice",
    CLEAN + 'crt = "x"': "unknown key `crt`",
    CLEAN.replace("= 1", "= 2") + "new = 1": "upgrade",
    CLEAN.replace("= 1", '= "1"'): "no quotes",
    CLEAN.replace("h:", "http://h:"): "always TLS",
    CLEAN.replace("7464", "99999"): "HOST:PORT",
    CLEAN.replace('"ca.pem"', "7"): "`ca` must be",
    "": "`endpoint` is missing",
    "#" * (2 << 20): "larger than",
}
READER = """
    import { loadConfig } from "./dist/config.js";
    const read = (path) => {
      try {
        const { host, port, serverName, files } = loadConfig(path);
        return [host, port, serverName, ...files];
      } catch (error) {
        if (error.reason !== "INVALID_CONFIG") throw error;
        return error.message;
      }
    };
    console.log(JSON.stringify(process.argv.slice(1).map(read)));
"""


def read_in_typescript(paths, **variables):
    """For each path, the values or the error's message."""
    command = ["node", "--input-type=module", "--eval", READER, *paths]
    env = {**os.environ, **variables}
    return json.loads(subprocess.check_output(command, cwd=ROOT / "sdk-typescript", env=env))


def read_in_python(path):
    try:
        config = load_config(path)
    except ConfigError:
        return None
    files = (config.ca, config.cert, config.key)
    return [config.host, config.port, config.server_name or config.host, *map(str, files)]


def saved(directory, texts):
    paths = [directory / f"{number}.toml" for number, _ in enumerate(texts)]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text.encode())
    return paths


def test_files_as_users_save_them_read_as_in_python(tmp_path):
    paths = saved(tmp_path, SAVED_BY_USERS)
    assert read_in_typescript(paths) == [read_in_python(path) for path in paths]


def test_a_mistake_is_named_with_its_file(tmp_path):
    paths = [*saved(tmp_path, MISTAKES), tmp_path / "absent"]
    causes = [*MISTAKES.values(), "sandgate-controller serve"]
    for path, cause, message in zip(paths, causes, read_in_typescript(paths), strict=True):
        assert message.startswith(f"{path}: ") and cause in message
        assert read_in_python(path) is None


def test_a_multi_line_string_and_a_device_are_refused(tmp_path):
    paths = [*saved(tmp_path, [CLEAN.replace('"', '"""')]), "/dev/zero"]
    multi_line, device = read_in_typescript(paths)
    assert "line 2: expected" in multi_line and "not a regular file" in device


def test_the_argument_beats_the_variable_which_beats_the_state_directory(tmp_path):
    (tmp_path / "sandgate").mkdir()
    for port, name in enumerate(["sandgate/client.toml", "variable", "argument"], 1):
        (tmp_path / name).write_text(CLEAN.replace("7464", str(port)))
    for variable, ports in (("", [1, 3]), (str(tmp_path / "variable"), [2, 3])):
        variables = {"SANDGATE_CONFIG": variable, "XDG_STATE_HOME": str(tmp_path)}
        found = read_in_typescript(["", tmp_path / "argument"], **variables)
        assert [values[1] for values in found] == ports


def test_prop_a_damaged_file_reads_as_in_python_or_is_refused(tmp_path):
    rng = random.Random(os.environ.get("PROPTEST_RNG_SEED", "1"))
    texts = []
    for _ in range(int(os.environ.get("PROPTEST_CASES", "1000"))):
        text = rng.choice(SAVED_BY_USERS)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(text))
            damage = rng.choice([*"\"'\\#=\n\t [u0", '"""', "'''", "\r\n", ""])
            text = text[:at] + damage + text[at + rng.randrange(2) :]
        texts.append(text)
    paths = saved(tmp_path, texts)
    accepted = 0
    for text, path, found in zip(texts, paths, read_in_typescript(paths), strict=True):
        if isinstance(found, list):
            # Python's paths drop a `.` and a last slash.
            found[3:] = [str(tmp_path / file) for file in found[3:]]
            accepted += 1
            assert found == read_in_python(path), repr(text)
        elif not any(rare in text for rare in ('"""', "'''", "\t")):
            assert read_in_python(path) is None, repr(text)
    assert 0 < accepted < len(texts)
