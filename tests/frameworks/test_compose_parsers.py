"""Properties of the parsers under a compose file: YAML, dotenv, and the forms of single values."""

import os
import random
import shlex

import pytest
import yaml

from sandgate.compose import ComposeError, _document, _files, _values

AWKWARD = "aZ09 _-.:=#'\"\\${}[],&*!|>%~\n\té"


@pytest.fixture
def cases():
    seed, count = os.environ.get("PROPTEST_RNG_SEED", "1"), os.environ.get("PROPTEST_CASES", "200")
    return (random.Random(f"{seed}/{case}") for case in range(int(count)))


def text(rng, alphabet=AWKWARD, longest=8):
    return "".join(rng.choices(alphabet, k=rng.randrange(longest + 1)))


def tree(rng, depth):
    kind = rng.randrange(3) if depth else 0
    if kind == 0:
        return rng.choice([text(rng), "no", "null", "1.10", "22:22", "0o7", "<<", None])
    items = [tree(rng, depth - 1) for _ in range(rng.randrange(4))]
    return items if kind == 1 else {text(rng): item for item in items}


def damaged(rng, content):
    at = rng.randrange(len(content) + 1)
    stray = rng.choice([text(rng).encode(), rng.randbytes(2), b"*a", b"&a ", b"<<: ", b"!!"])
    return content[:at] + stray + content[at + rng.randrange(4) :]


def test_prop_yaml_reads_back_as_it_was_written(cases, tmp_path):
    path = tmp_path / "compose.yaml"
    for rng in cases:
        value = tree(rng, 3)
        style = {"default_flow_style": rng.random() < 0.5, "line_break": rng.choice(["\n", "\r\n"])}
        path.write_bytes(yaml.safe_dump(value, **style).encode(rng.choice(["utf-8", "utf-8-sig"])))
        assert _files.read_yaml(path) == value


def test_prop_a_damaged_file_is_read_or_refused_by_its_name(cases, tmp_path):
    path, refusals = tmp_path / "damaged", 0
    readers = {
        _files.read_yaml: b"a: &a {b: [c, 'd'], e: \"f\\x41\"}\ng:\n  <<: *a\n  h: |\n    i\n",
        lambda path: _files.read_dotenv(path, {}): b"A=b\nexport C='d'\nE=\"${A:-f}\\n\" # g\n",
    }
    for rng in cases:
        for read, content in readers.items():
            path.write_bytes(damaged(rng, content))
            try:
                read(path)
            except ComposeError as error:
                assert error.message.startswith(f"{path}: ")
                refusals += 1
    assert refusals


@pytest.mark.parametrize("escape", [r"\UFFFFFFFF", r"\U00110000"])
def test_an_escape_that_is_no_character_is_refused(tmp_path, escape):
    (path := tmp_path / "compose.yaml").write_text(f'a: "{escape}"')
    with pytest.raises(ComposeError, match="not YAML"):
        _files.read_yaml(path)


def test_prop_a_dotenv_value_is_expanded_unless_it_is_in_single_quotes(cases, tmp_path):
    path = tmp_path / ".env"
    for rng in cases:
        literal = text(rng, AWKWARD.replace("'", "").replace("\\", ""))
        start = rng.choice(["", "export ", "  ", "\n# it's a comment\n"])
        lines = [f"{start}A='{literal}'", f'{start}B="<${{A}}>"', f"{start}C=$GIVEN", "GIVEN"]
        path.write_text("\n".join(lines), encoding="utf-8")
        expected = {"A": literal, "B": f"<{literal}>", "C": "$A", "GIVEN": "$A"}
        assert _files.read_dotenv(path, {"GIVEN": "$A"}) == expected


def test_prop_a_size_counts_in_powers_of_1024(cases):
    for rng in cases:
        count, power = rng.randrange(1 << 20), rng.randrange(6)
        unit = " kmgtp"[power] + rng.choice(["", "b", "ib"] if power else ["", "b"])
        written = f"{count}{rng.choice([str.lower, str.upper])(unit).strip()}"
        assert _values.size(written) == count * 1024**power, written


def test_prop_a_duration_is_the_sum_of_its_parts(cases):
    units = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
    for rng in cases:
        parts = [(rng.randrange(999) / 4, rng.choice([*units])) for _ in range(rng.randint(1, 3))]
        written = "".join(f"{count:g}{unit}" for count, unit in parts)
        expected = sum(count * units[unit] for count, unit in parts)
        assert _values.seconds(written) == pytest.approx(expected), written


def test_prop_any_value_is_read_or_is_a_value_error(cases):
    kinds = {
        _values.size: int,
        _values.seconds: float | int,
        _values.number: float,
        _values.integer: int,
        _values.flag: bool,
        _values.argv: list,
        _values.pairs: dict,
    }
    pieces = ["0", "1", "9" * 25, ".", "-", "e", "m", "s", "gb", "µs", " ", "'", "\\", "٣", "\n"]
    for rng in cases:
        value = rng.choice([text(rng, pieces, 4), tree(rng, 2)])
        for read, kind in kinds.items():
            try:
                found = read(value)
            except ValueError:
                continue
            assert isinstance(found, kind), (read.__name__, value)


def test_prop_a_quoted_command_gives_back_its_words(cases):
    for rng in cases:
        words = [text(rng) for _ in range(rng.randrange(4))]
        assert _values.argv(shlex.join(words)) == words


def test_prop_the_short_forms_of_a_service_equal_the_long_ones(cases, tmp_path):
    def read(**service):
        return _document.DocumentReader().read([{"services": {"a": service}}], tmp_path, {})

    for rng in cases:
        value, folder = text(rng, "a=: #"), text(rng, "a./ ")
        source, kind = rng.choice(
            [(f"./{folder}", "bind"), (f"/{folder}", "bind"), ("v", "volume")]
        )
        address, mode = rng.choice(["127.0.0.1", "::1"]), rng.choice(["ro", "rw", "ro,z"])
        short = read(
            environment=[f"A={value}", "B"],
            extra_hosts=[f"db{rng.choice(':=')}{address}"],
            volumes=[f"{source}:/{folder}:{mode}"],
        )
        assert short == read(
            environment={"A": value, "B": None},
            extra_hosts={"db": address},
            volumes=[{"type": kind, "source": source, "target": f"/{folder}", "mode": mode}],
        )
