"""A Deep Agent analyses a table with real pandas, and gets charts."""

import base64
import struct
import zlib

import pytest
from cells import Context
from scripted_agent import ScriptedAgent

from sandgate import SandboxSpec
from sandgate.deepagents import PerThreadBackend, SandgateBackend

CSV = "region,month,revenue\nnorth,1,120\nnorth,2,150\nsouth,1,80\nsouth,2,210\n"


@pytest.fixture(scope="module")
def box(create_shared, analysis_image):
    return create_shared(image=analysis_image)


@pytest.fixture(scope="module")
def py(box):
    py = Context(box, "default")
    py.value("import matplotlib, matplotlib.pyplot as plt, pandas as pd; matplotlib.use('Agg')")
    return py


def decode_png(data):
    """Gives the width, the height and the filtered rows, after checking every chunk."""
    assert data[:8] == b"\x89PNG\r\n\x1a\n"
    chunks, at = {}, 8
    while at < len(data):
        end = at + 8 + int.from_bytes(data[at : at + 4])
        assert zlib.crc32(data[at + 4 : end]).to_bytes(4) == data[end : end + 4]
        kind = data[at + 4 : at + 8]
        chunks[kind], at = chunks.get(kind, b"") + data[at + 8 : end], end + 4
    width, height = struct.unpack(">II", chunks[b"IHDR"][:8])
    rows = zlib.decompress(chunks[b"IDAT"])
    assert b"IEND" in chunks and len(rows) == height * (1 + 4 * width)
    return width, height, rows


@pytest.mark.parametrize("asynchronous", [False, True])
def test_an_agent_loads_a_table_once_and_gets_answers_and_a_chart(box, unique, asynchronous):
    backend = SandgateBackend(box)
    tools = [backend.code_tool(context=unique)]
    agent = ScriptedAgent(backend, tools=tools, asynchronous=asynchronous)

    def python(code, **args):
        return agent("run_python", code=code, **args)

    agent("write_file", file_path=f"/workspace/{unique}.csv", content=CSV)
    loaded = python(f"import pandas as pd\nsales = pd.read_csv('{unique}.csv')")
    assert loaded == "[The code ran, and showed nothing.]"
    agent.run(f"rm {unique}.csv")

    assert python("int(sales.revenue.sum())") == "560"
    assert python("sales.groupby('region').revenue.sum().idxmax()") == "'south'"
    assert python("sales[sales.month == 2]").split()[3:7] == ["1", "north", "2", "150"]

    failure = python("sales['profit']")
    assert "sales['profit']" in failure and failure.endswith("KeyError: 'profit'")
    assert "pandas" not in failure
    assert "timed out after 1 s" in python("while True: sales.describe()", timeout=1)

    chart = "sales.pivot(index='month', columns='region', values='revenue').plot.bar();"
    text, image = agent.message("run_python", code=chart).content_blocks
    assert text["text"] == "<Figure size 640x480 with 1 Axes>"
    assert (image["type"], image["mime_type"]) == ("image", "image/png")
    width, height, rows = decode_png(base64.b64decode(image["base64"]))
    assert width > 400 and height > 300 and len(set(rows)) > 100


def test_a_table_is_text_and_html_with_all_its_columns(py):
    (table,) = py("pd.DataFrame({f'a_long_name_{n}': [n] for n in range(12)})").results
    assert "<td>11</td>" in table["text/html"]
    assert all(f"a_long_name_{n}" in table["text/plain"] for n in range(12))


@pytest.mark.parametrize(
    ("code", "charts"),
    [
        ("plt.plot([1, 2])", 1),
        ("plt.plot([1, 2]); plt.show(); plt.close()", 1),
        ("plt.plot([1, 2]); plt.show(); plt.plot([2, 1]); plt.show(block=True)", 2),
        ("figure, axes = plt.subplots(); figure", 1),
        ("figure, axes = plt.subplots(); display(figure); axes.plot([1]);", 2),
        ("plt.figure(); pd.DataFrame([1]).plot();", 1),
        ("matplotlib.figure.Figure().add_subplot().figure", 1),
        ("plt.plot([1, 2]); plt.savefig('chart.svg'); plt.close()", 0),
        ("plt.plot([1, 2]); 1 / 0", 1),
        ("import numpy; plt.figure(figsize=(16, 16)); plt.imshow(numpy.random.rand(999, 999));", 1),
    ],
)
def test_each_figure_is_one_png_whether_or_not_it_is_shown(py, code, charts):
    result = py(code)
    pngs = [each["image/png"] for each in result.results if "image/png" in each]
    assert len({decode_png(png) for png in pngs}) == len(pngs) == charts
    assert (result.stderr, py("pass").results) == ("", [])


def test_a_figure_that_cannot_be_drawn_fails_its_own_cell_only(py):
    assert py(r"plt.title('$\\nonsense{$');").error.name == "ValueError"
    assert py.value("1") == "1"


def test_each_thread_has_its_own_variables_and_a_failure_is_a_result(client, images, unique):
    backend = PerThreadBackend(client, SandboxSpec(image=images.debian, name=unique))
    agent = ScriptedAgent(backend, tools=[backend.code_tool()])
    try:
        agent("run_python", code="x = 1", thread="a")
        assert agent("run_python", code="x", thread="a") == "1"
        assert "NameError" in agent("run_python", code="x", thread="b")
        many = "class A:\n  _repr_png_ = lambda _: b'png'\ndisplay(*[A()] * 12)"
        text, *shown = agent.message("run_python", code=many, thread="a").content_blocks
        assert len(shown) == 10 and "first 10 of 12" in text["text"]
        assert "positive" in agent("run_python", code="x", timeout=-1, thread="a")
    finally:
        for sandbox in client.list(labels=backend.labels):
            sandbox.destroy()
