"""Files and trees arrive whole, however often the link breaks."""

import math
import time

import pytest

from faults.driver import CLIENTS, LIBRARIES
from faults.steps import (
    FAULT_INTERVAL_SECONDS,
    MIB,
    SHORT_WINDOW_SECONDS,
    assert_same,
    noise,
    wait_until_held,
)

# More than one unary call can carry.
LARGE = noise(20)
FILES = {"a": b"first", "dir/large": LARGE, "z": b"last"}


def each_client(verb_for_all, verb_for_libraries):
    """The Go example shows one way to upload and one to download."""
    cases = [(name, verb_for_all) for name in CLIENTS]
    cases += [(name, verb_for_libraries) for name in LIBRARIES]
    return pytest.mark.parametrize(("client_name", "verb"), cases)


@pytest.fixture
def tree(tmp_path):
    for name, content in FILES.items():
        path = tmp_path / "tree" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "tree"


@pytest.fixture
def remote(sandbox, unique):
    yield unique
    sandbox.exec(["rm", "-rf", unique])


def start_upload(driver, verb, tree, remote):
    """Gives the names of the files that must arrive."""
    if verb == "upload":
        driver.send(verb, tree / "dir/large", f"{remote}/dir/large")
        return ["dir/large"]
    driver.send(verb, tree, remote)
    return list(FILES)


def assert_uploaded(sandbox, remote, names):
    # An attempt that was cut must leave no temporary file behind.
    found = sandbox.exec("find . -type f", cwd=remote).text.split()
    assert sorted(found) == [f"./{name}" for name in names]
    for name in names:
        assert_same(sandbox.read_file(f"{remote}/{name}"), FILES[name])


def cut_three_times(driver, link_proxy, what):
    for next_allowance in (6 * MIB, 2 * MIB, math.inf):
        wait_until_held(link_proxy, driver)
        link_proxy.cut()
        link_proxy.hold(what, after=next_allowance)


@each_client("upload_dir", "upload")
def test_an_upload_is_whole_through_cuts(driver, link_proxy, sandbox, tree, remote, verb):
    link_proxy.hold("requests", after=MIB)
    names = start_upload(driver, verb, tree, remote)
    cut_three_times(driver, link_proxy, "requests")
    driver.answer()
    assert_uploaded(sandbox, remote, names)


@each_client("download", "download_dir")
def test_a_download_is_whole_through_cuts(driver, link_proxy, sandbox, remote, tmp_path, verb):
    assert not any(sandbox.put_files({f"{remote}/{name}": data for name, data in FILES.items()}))
    link_proxy.hold("answers", after=MIB)
    if verb == "download":
        expected = {"large": LARGE}
        driver.send(verb, f"{remote}/dir/large", tmp_path / "large")
    else:
        expected = FILES
        driver.send(verb, remote, tmp_path)
    cut_three_times(driver, link_proxy, "answers")
    driver.answer()
    found = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()]
    assert sorted(found) == list(expected)
    for name, content in expected.items():
        assert_same((tmp_path / name).read_bytes(), content)


@pytest.mark.parametrize(
    ("client_name", "verb"), [*((name, "upload") for name in LIBRARIES), ("go", "upload_dir")]
)
def test_an_upload_survives_restarts_further_apart_than_the_retry_window(
    start_driver, link_proxy, controller, sandbox, tree, remote, verb
):
    driver = start_driver(sandbox, retry_seconds=SHORT_WINDOW_SECONDS)
    link_proxy.hold("requests", after=MIB)
    names = start_upload(driver, verb, tree, remote)
    wait_until_held(link_proxy, driver)
    controller.restart()
    # A slow link, on which the upload makes progress all the time.
    for _ in range(FAULT_INTERVAL_SECONDS):
        link_proxy.hold("requests", after=MIB)
        wait_until_held(link_proxy, driver)
        time.sleep(1)
    controller.restart()
    link_proxy.resume()
    driver.answer()
    assert_uploaded(sandbox, remote, names)
