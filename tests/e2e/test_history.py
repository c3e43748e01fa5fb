"""status, why, log, list and config."""

import json
import re
import shlex
import sqlite3
import time

import pytest

from tests.e2e.test_gpu_targets import HALF
from tests.harness import Op, answer_of, run, script, wait_for, write


def why(node, *args):
    report = json.loads(node.opkiln("why", "--json", "op", *args).stdout)
    return report["reason"], "; ".join(change["detail"] for change in report["changes"])


def test_why_names_each_cause_and_status_counts_it(node, tmp):
    op = Op(
        tmp / "op",
        "#include <sub/value.h>",
        include_dirs=["early", "late"],
        link_flags=["-Llib"],
        libraries=["extra"],
    )
    (op.folder / "early").mkdir()
    op.header("late/sub/value.h", 1)
    write(op.folder / "lib/libextra.a", "!<arch>\n")
    compiler = node.env["CXX"] = script(tmp / "c++", 'exec g++ "$@"')
    seen = []

    def expect(reason, detail, *args, **env):
        node.env.update(env)
        assert node.build(op, *args)["outcome"] == "built"
        assert why(node)[0] == reason, why(node)
        assert detail in why(node)[1]
        seen.append(reason)

    expect("first", "no earlier build")
    op.set_body("#include <sub/value.h>\n")
    expect("source", f"{op.source} changed")
    expect("header", f"{op.header('late/sub/value.h', 2)} changed")
    expect("header", f"{op.header('early/sub/value.h', 3)} appeared")
    expect("library", f"{write(op.folder / 'lib/libextra.a', 'INPUT(-lm)')} changed")
    script(compiler, 'exec g++ -DNEW "$@"')
    expect("toolchain", f"{compiler} changed")
    expect("toolchain", f"/usr/bin/g++ in place of {compiler}", CXX="/usr/bin/g++")
    op.set(cxx_flags=["-O2"])
    expect("flags", "-O2 was added")
    op.set(cxx_flags=["-O3"])
    expect("flags", "-O3 in place of -O2")
    expect("environment", "SOURCE_DATE_EPOCH=1 was added", SOURCE_DATE_EPOCH=1)
    expect("cpu", "x86_64 haswell in place of x86_64", "--cpu", "haswell")
    node.opkiln("gc", "op")
    expect("evicted", "evicted")
    expect(
        "untracked",
        "it used symlink",
        CXX=script(
            tmp / "linking-c++", 'case "$*" in *" -c "*) ln -s a $TMPDIR/b;; esac; exec g++ "$@"'
        ),
    )
    counts = node.status()["misses_by_reason"]
    assert {reason: count for reason, count in counts.items() if count} == {
        reason: seen.count(reason) for reason in seen
    }


def test_why_names_another_gpu_and_a_failure_that_came_before(node, tmp):
    op = Op(tmp / "op", HALF, "op.cu")
    for gpu in ("sm_80", "sm_90"):
        node.build(op, "--gpu", gpu)
    assert why(node) == (
        "gpu",
        "-gencode=arch=compute_90,code=sm_90 in place of -gencode=arch=compute_80,code=sm_80",
    )
    assert "did you mean 'op'?" in node.opkiln("why", "opp", check=False).stderr
    op = Op(tmp / "op", "#include <late.h>", include_dirs=["."])
    for _ in range(2):
        node.error(op)
    assert why(node)[0] == "retry"
    op.set(libraries=["nope"])
    node.error(op)
    assert re.match(r"op: failed .*\n.*nope", node.opkiln("log", "op").stdout)


def test_why_names_what_differs_from_another_folder(node, tmp):
    for name, value in (("a", 1), ("b", 1), ("c", 2)):
        op = Op(tmp / name, "#include <value.h>", include_dirs=["include"])
        op.header("include/value.h", value)
        assert node.build(op)["outcome"] == ("hit" if name == "b" else "built")
    assert why(node) == ("header", f"{tmp}/c/include/value.h changed")


def test_log_shows_commands_output_and_costs_and_writes_a_timeline(node, tmp):
    write(tmp / "op/more.cc", "#warning careful\n")
    op = Op(tmp / "op", sources=["op.cc", "more.cc"], cxx_flags=["-DTEXT='a b'"])
    node.build(op)
    shown = node.opkiln("log", "op").stdout
    assert re.search(r"compiling more.cc: \d+\.\d s, \d+\.\d MiB", shown)
    assert "#warning careful" in shown
    command = re.search(r"compiling op.cc:.*\n((?:.*\\\n)*.*)", shown)[1]
    assert shlex.split(command.replace("\\\n", "")) == shlex.split(node.commands(op)[0])
    node.opkiln("log", "op", "--trace", cwd=tmp)
    whole, *events = json.loads((tmp / "op.trace.json").read_text())["traceEvents"]
    assert sorted(event["name"] for event in events) == [
        "compiling more.cc",
        "compiling op.cc",
        "linking op.so",
    ]
    assert all(0 <= event["ts"] < event["ts"] + event["dur"] <= whole["dur"] for event in events)


def test_list_filters_by_op_job_and_time_and_takes_text_as_text(node, tmp):
    first, second = (Op(tmp / name, name=name) for name in ("first", "second"))
    for op, job in ((first, "1"), (second, "1"), (first, "x' OR 1=1 --")):
        node.build(op, env={"SLURM_JOB_ID": job})

    def listed(*args):
        return [
            (op["name"], op["requests"], op["outcome"])
            for op in map(json.loads, node.opkiln("list", "--json", *args).stdout.splitlines())
        ]

    assert listed() == listed("--since", "1h") == [("first", 2, "hit"), ("second", 1, "built")]
    assert listed("second") == [("second", 1, "built")]
    assert listed("--job", "1", "--op", "first") == [("first", 1, "built")]
    assert listed("--job", "x' OR 1=1 --") == [("first", 1, "hit")]
    assert listed("--until", "1h") == listed("--since", "2999-01-01") == []
    assert "write it like 2h" in node.opkiln("list", "--since", "noon", check=False).stderr


FIRST_RELEASE = """
CREATE TABLE requests (time REAL NOT NULL, op TEXT NOT NULL, outcome INTEGER NOT NULL, key TEXT NOT NULL,
  path TEXT NOT NULL, job TEXT NOT NULL, seconds REAL NOT NULL);
CREATE TABLE ops (op TEXT PRIMARY KEY, time REAL NOT NULL, outcome INTEGER NOT NULL, key TEXT NOT NULL,
  path TEXT NOT NULL, requests INTEGER NOT NULL, builds INTEGER NOT NULL);
"""


def test_a_history_of_the_first_release_opens_whole_and_is_pruned_by_age(node, op):
    write(node.instance / "format", "1\n")
    with sqlite3.connect(node.instance / "history.db") as history:
        history.executescript(FIRST_RELEASE)
        for name, days in (("recent", 1), ("old", 10)):
            history.execute(
                "INSERT INTO requests VALUES (?, ?, 2, 'k', '/p', '7', 1)",
                (time.time() - days * 86400, name),
            )
            history.execute(
                "INSERT INTO ops VALUES (?, ?, 2, 'k', '/p', 1, 1)",
                (name, time.time() - days * 86400),
            )
    node.env["OPKILN_HISTORY_AGE"] = "5d"
    assert re.findall(r"^[a-z]+", node.opkiln("list", "--job", "7").stdout, re.M) == [
        "recent",
        "old",
    ]
    node.build(op)
    assert re.findall(r"^[a-z]+", node.opkiln("list").stdout, re.M) == ["op", "recent"]


def test_the_live_view_in_a_terminal_follows_a_build(node, op, gate, tmp):
    tmux = ["tmux", "-S", tmp / "tmux"]
    run(
        *tmux,
        "new-session",
        "-d",
        "-x",
        80,
        "-y",
        24,
        f"{node.program} status --watch",
        env=node.environment(),
    )

    def shows(text):
        return wait_for(
            lambda: text in (screen := run(*tmux, "capture-pane", "-p").stdout) and screen, text
        )

    try:
        shows("no daemon is running")
        assert not node.statuses()
        ranks = [node.start_build(op, env={"RANK": rank, "SLURM_JOB_ID": 42}) for rank in range(3)]
        gate.wait()
        shows("job 42: rank 0, 1, 2")
        assert re.search(r"op, 3 waiting, 0 of 1 done, about \d+ s left", shows("compiling op.cc"))
        gate.open()
        list(map(answer_of, ranks))
        screen = shows("1 first")
        assert ("waiting" in screen, screen.count("daemon ")) == (False, 1)
    finally:
        run(*tmux, "kill-server")


def test_metrics_are_in_prometheus_text_format(make_node, op, tmp):
    node = make_node(tmp / 'a"b')
    assert node.opkiln("status", "--prometheus").stdout.endswith("} 0\n")
    for _ in range(3):
        node.build(op)
    samples, typed = {}, set()
    for line in node.opkiln("status", "--prometheus").stdout.splitlines():
        if line.startswith("# TYPE "):
            assert line.split()[2] not in typed
            typed.add(line.split()[2])
        elif not line.startswith("# HELP "):
            name, labels, value = re.fullmatch(
                r'(\w+)\{((?:\w+="(?:[^"\\]|\\.)*",?)*)\} (\S+)', line
            ).groups()
            assert name in typed
            samples[name, labels.rpartition(",")[2]] = float(value)
    assert samples["opkiln_requests_total", 'outcome="hit"'] == 2
    assert samples["opkiln_misses_total", 'reason="first"'] == 1
    assert node.status()["seconds_saved"] > 0


def test_config_says_where_each_setting_came_from_and_the_daemon_obeys(node, tmp):
    user = write(
        tmp / ".config/opkiln/config.toml",
        '\ufeffmax_size = "3G"\r\nprecompile = false\r\nimmutable = ["/a", "/b"]\r\n',
    )
    node.env["OPKILN_SITE_CONFIG"] = write(
        tmp / "site.toml",
        'max_size = "1G"\nidle_exit = "1h"\nmax_watches = 5000\nshared = "redis://:hunter2@host"',
    )
    done = node.opkiln(
        "--set",
        "debug_info=none",
        "config",
        "--json",
        env={"OPKILN_MAX_WATCHES": 7, "OPKILN_MAXSIZE": 1},
    )
    settings = {
        s["name"]: (s["value"], s["source"]) for s in map(json.loads, done.stdout.splitlines())
    }
    assert [
        settings[name]
        for name in (
            "debug_info",
            "max_watches",
            "max_size",
            "immutable",
            "idle_exit",
            "compile_timeout",
            "shared",
        )
    ] == [
        ("none", "flag"),
        ("7", "variable"),
        ("3G", "user file"),
        ("/a:/b", "user file"),
        ("1h", "site file"),
        ("1h", "default"),
        ("redis://***@host", "site file"),
    ]
    assert "OPKILN_MAXSIZE is no setting; the nearest is OPKILN_MAX_SIZE" in done.stderr
    node.opkiln("start")
    assert node.status()["store_limit_bytes"] == 3 << 30
    for text, message in (
        ("maxsize = 1", "did you mean 'max_size'?"),
        ('max_size = "5 gigs"', "did you mean 5G?"),
        ('home = "here"', "not an absolute path"),
        ("history_age = 30", 'needs a unit, as in "30d"'),
    ):
        user.write_text("\n" + text)
        error = node.opkiln("config", check=False).stderr
        assert f"{user}:2: " in error
        assert message in error
    assert node.opkiln("run", "echo", "ran", env={"OPKILN_DISABLE": 1}).stdout == "ran\n"
    user.write_text("newer_setting = 1")
    assert "no setting 'newer_setting'" in node.opkiln("start").stderr


@pytest.mark.parametrize("command", ["status", "why", "log", "list", "config"])
def test_output_and_help_fit_80_columns(node, op, command):
    node.build(op)
    help_text = node.opkiln(command, "--help").stdout
    assert f"Example: opkiln {command}" in help_text
    for line in (
        help_text + node.opkiln(command, *["op"][: command in ("why", "log")]).stdout
    ).splitlines():
        assert len(line) <= 80, line
