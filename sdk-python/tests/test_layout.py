"""The package's own rules on what its modules may import and use."""

import ast
import graphlib
from pathlib import Path

import pytest

import sandgate

ROOT = Path(sandgate.__file__).parent
SOURCES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def nodes(module):
    return ast.walk(ast.parse(SOURCES[module].read_text()))


def imports(module):
    """Each imported name in full, also from inside a function or a condition."""
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_imports_form_a_circle():
    graph = {
        module: {name if name in SOURCES else name.rpartition(".")[0] for name in imports(module)}
        for module in SOURCES
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= SOURCES.keys()


@pytest.mark.parametrize(
    "package", ["sandgate.compose", "sandgate.deepagents", "sandgate.harbor", "sandgate.inspect"]
)
def test_an_adapter_uses_only_the_public_api(package):
    adapter = [module for module in SOURCES if module.startswith(package)]
    imported = {
        name
        for module in adapter
        for name in imports(module)
        if name.startswith("sandgate.") and not name.startswith(package)
    }
    assert "sandgate.SandboxSpec" in imported
    assert imported <= {f"sandgate.{name}" for name in (*sandgate.__all__, "compose")}

    private_attributes_of_others = [
        f"{module}: {ast.unparse(node)}"
        for module in adapter
        for node in nodes(module)
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and ast.unparse(node.value) not in ("self", "cls")
    ]
    assert private_attributes_of_others == []


def test_the_blocking_client_needs_no_event_loop():
    blocking = [module for module in SOURCES if "._blocking" in module]
    imported = {name for module in blocking for name in imports(module)}
    assert "grpc" in imported
    assert [name for name in imported if "asyncio" in name or "._async" in name] == []
