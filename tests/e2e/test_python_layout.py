"""The Python package's imports run one way. Those inside functions and for types count too."""

import ast
import graphlib

import pytest

from tests.harness import ROOT

PACKAGE = ROOT / "client/python/opkiln"
ADAPTERS = "opkiln._adapters"
HOOK = "opkiln._drop_in"
BASE = {"opkiln._base", "opkiln._native", ADAPTERS}
# The daemon runs these by path, with a Python that may not have opkiln.
SCRIPTS = {f"{ADAPTERS}.torch._flags", f"{ADAPTERS}.torch._hipify"}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


PATHS = {module_name(path): path for path in [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]}
TREES = {name: ast.parse(path.read_text()) for name, path in PATHS.items()}


def hooked_functions():
    """The (adapter module, function) pairs that the hook's table names."""
    (table,) = (
        ast.literal_eval(node.value)
        for node in TREES[HOOK].body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "_ADAPTERS"
    )
    return {
        tuple(f"{ADAPTERS}.{name}".rsplit(".", 1))
        for row in table.values()
        for name in row.values()
    }


def imports_of(module):
    """The package's modules that `module` imports. `from . import x` imports x, if it is one."""
    folder = PATHS[module].parent.relative_to(PACKAGE.parent).parts
    found = {adapter for adapter, _ in hooked_functions()} if module == HOOK else set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = folder[: len(folder) - node.level + 1] if node.level else ()
            source = ".".join(filter(None, [*start, node.module]))
            for alias in node.names:
                submodule = f"{source}.{alias.name}"
                found.add(submodule if submodule in PATHS else source)
    return {name for name in found if name.partition(".")[0] == "opkiln"}


def test_no_imports_form_a_cycle():
    graph = {module: imports_of(module) for module in PATHS}
    assert set().union(*graph.values()) <= set(PATHS)
    graphlib.TopologicalSorter(graph).prepare()  # Its CycleError lists the modules.


@pytest.mark.parametrize("module", sorted(BASE))
def test_the_base_imports_no_adapter_and_nothing_above_them(module):
    assert imports_of(module) <= BASE


def test_adapters_import_only_the_base_and_each_other():
    adapters = {module for module in PATHS if module.startswith(ADAPTERS + ".")}
    assert adapters
    for module in adapters:
        assert imports_of(module) <= BASE | adapters, module


@pytest.mark.parametrize("module", sorted(SCRIPTS))
def test_the_daemons_scripts_import_nothing_of_the_package(module):
    assert not imports_of(module)


def test_the_hooks_table_names_functions_that_exist():
    for adapter, function in hooked_functions():
        defined = {node.name for node in TREES[adapter].body if isinstance(node, ast.FunctionDef)}
        defined |= {
            ast.unparse(node.targets[0])
            for node in TREES[adapter].body
            if isinstance(node, ast.Assign)
        }
        assert function in defined, adapter
