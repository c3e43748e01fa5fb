import sys

import pytest

from tests.harness import ROOT, STAGE, run, value_of

pytestmark = pytest.mark.python


def test_pip_installs_the_package_and_both_programs(node, op, tmp):
    run(sys.executable, "-m", "venv", tmp / "venv")
    programs = tmp / "venv/bin"
    run(programs / "pip", "install", "--quiet", ROOT)
    node.program = programs / "opkiln"
    node.env.update(PATH="/usr/bin", PYTHONPATH=None)
    code = (
        f"import opkiln, sys; assert 'opkiln._drop_in' in sys.modules; print(opkiln.build('{op}'))"
    )
    assert value_of(node.opkiln("run", "--", programs / "python", "-c", code).stdout.strip()) == 1
    assert run(programs / "opkilnd", "--version").stdout.startswith("opkilnd 0.")


def test_the_demo_shows_eight_ranks_and_one_compile(node):
    env = node.environment({"PATH": f"{STAGE}/bin:/usr/bin"})
    shown = run("/usr/bin/python3", ROOT / "examples/demo.py", env=env).stdout
    assert shown.count("Scale(7, 10) = 70") == 2
    assert "1 compiles, 1 links" in shown
