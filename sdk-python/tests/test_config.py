import pytest

from sandgate import Client, ConfigError
from sandgate._config import load_config

FILES = 'ca = "ca.pem"\ncert = "cert.pem"\nkey = "key.pem"\n'


def test_bom_crlf_and_blank_lines_are_accepted(server):
    for file in server.config.parent.iterdir():
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert server.client().get("box").name == "named"


def test_the_argument_beats_the_variable_which_beats_the_state_directory(monkeypatch, tmp_path):
    (tmp_path / "sandgate").mkdir()
    for port, name in enumerate(["sandgate/client.toml", "variable", "argument"], 1):
        (tmp_path / name).write_text(f'endpoint = "h:{port}"\n{FILES}')
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv("SANDGATE_CONFIG", raising=False)
    assert load_config(None).port == 1
    monkeypatch.setenv("SANDGATE_CONFIG", str(tmp_path / "variable"))
    assert load_config(None).port == 2
    assert load_config(tmp_path / "argument").port == 3


@pytest.mark.parametrize(
    ("endpoint", "host", "loopback"),
    [
        ("https://gate.example.org:7464/", "gate.example.org", False),
        ("[::1]:7464", "::1", True),
        ("LOCALHOST:7464", "LOCALHOST", True),
    ],
)
def test_endpoints(tmp_path, endpoint, host, loopback):
    (tmp_path / "c").write_text(f'version = 1\nendpoint = "{endpoint}"\n{FILES}')
    config = load_config(tmp_path / "c")
    assert (config.host, config.port, config.is_loopback) == (host, 7464, loopback)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "sandgate-controller serve"),
        ("endpoint = ", "TOML"),
        (FILES, "`endpoint` is missing"),
        (f'endpoint = "http://h:1"\n{FILES}', "always TLS"),
        (f'endpoint = "h:99999"\n{FILES}', "HOST:PORT"),
        (f"endpoint = 7\n{FILES}", "must be a string"),
        (f'endpoint = "h:1"\ncrt = "x"\n{FILES}', "unknown key 'crt'"),
        (f'version = 2\nendpoint = "h:1"\n{FILES}', "upgrade"),
        (f'version = "1"\nendpoint = "h:1"\n{FILES}', "no quotes"),
        (f'endpoint = "h:1"\n{FILES}', "cannot read `ca`"),
        ('endpoint = "h:1"\nca = "c"\ncert = "c"\nkey = "c"', "must name a PEM"),
        pytest.param("#" * (2 << 20), "larger than", id="huge"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "c").write_text(text)
    with pytest.raises(ConfigError, match=cause) as raised:
        Client(tmp_path / "c")
    assert str(tmp_path / "c") in str(raised.value)


def test_prop_a_damaged_file_loads_or_is_a_config_error(tmp_path, cases):
    outcomes = set()
    for rng in cases:
        text = bytearray(f'endpoint = "[::1]:7464"\n{FILES}'.encode())
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(text))
            text[at : at + rng.randrange(3)] = rng.choice(
                [rng.randbytes(1), b"[", b"\\u0000", b"9"]
            )
        (tmp_path / "c").write_bytes(text)
        try:
            outcomes.add(0 < load_config(tmp_path / "c").port < 65536)
        except ConfigError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
