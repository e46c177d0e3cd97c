"""A study that stops, and resumes from its results file."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from simulated import DESIGN, RUNS, train

import nonlin

HERE = Path(__file__).parent
EXPECTED = nonlin.compare(train, **DESIGN).to_dict()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.jsonl"


def finish(path, **options):
    """The runs that were still needed."""
    made = []
    report = nonlin.compare(
        lambda *run: made.append(run) or train(*run), **DESIGN, results=path, resume=True, **options
    )
    reused = RUNS - len(made)
    notes = [f"{reused} of the {RUNS} runs were reused from the results file."] if reused else []
    assert report.to_dict() == EXPECTED | {"reused_runs": reused, "notes": notes}
    assert report.reused_runs == reused and all(note in str(report) and note in report.to_html() for note in notes)
    return made


@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize("stop", [KeyboardInterrupt, MemoryError])
def test_nothing_is_lost_or_run_twice(path, stop, threads):
    made = []

    def run(*run):
        if run == ("gelu", 0.01, 1):
            raise stop
        made.append(run)
        return train(*run)

    with ThreadPoolExecutor(threads) if threads else contextlib.nullcontext() as pool, pytest.raises(stop):
        nonlin.compare(run, **DESIGN, results=path, label="a", executor=pool)
    made += finish(path, label="a")
    assert len(made) == len(set(made)) == RUNS


SCRIPT = """
import os, sys, nonlin
from simulated import DESIGN, train
def run(*run):
    if run == ("gelu", 0.01, 1) and sys.argv[2] in {"kill", "die"}:
        os.kill(os.getpid(), 9)
    print(run, flush=True)
    return train(*run)
nonlin.compare(run, **DESIGN, results=sys.argv[1], resume=True)
"""


def script(path, mode, stderr=subprocess.PIPE):
    options = {"cwd": HERE, "env": os.environ | {"TERM": "xterm"}, "text": True}
    return subprocess.run([sys.executable, "-c", SCRIPT, path, mode], stdout=subprocess.PIPE, stderr=stderr, **options)


def test_a_killed_process_is_resumed_by_another(path):
    killed, resumed = script(path, "kill"), script(path, "live")
    assert (killed.returncode, resumed.returncode, resumed.stderr) == (-signal.SIGKILL, 0, "")
    made = (killed.stdout + resumed.stdout).splitlines()
    assert len(made) == len(set(made)) == RUNS


def test_a_terminal_gets_a_progress_bar(path):
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as screen, open(terminal, "wb", buffering=0) as terminal:
        script(path, "live", terminal)
        terminal.write(b"end")
        assert f"0/{RUNS} runs".encode() in screen.read(4096)


def test_a_file_cut_anywhere_keeps_its_whole_runs(path):
    finish(path)
    whole = path.read_bytes()
    ends = [index for index, byte in enumerate(whole) if byte == ord("\n")]
    for length in 0, 9, ends[0], ends[0] + 1, ends[7] - 1, ends[7], ends[7] + 2, ends[-1] - 30, ends[-1], len(whole):
        path.write_bytes(whole[:length])
        assert len(finish(path)) == sum(end > length for end in ends[1:])
        assert sorted(path.read_bytes().split(b"\n")) == sorted(whole.split(b"\n"))


def assert_refused(path, message, **change):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        nonlin.compare(lambda *_: pytest.fail("it ran"), **DESIGN | {"resume": True} | change, results=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("change", [{"seeds": 5}, {"activations": ["a"]}, {"learning_rates": [1, 2]}, {"label": "b"}])
def test_another_design_is_refused(path, change):
    nonlin.compare(train, **DESIGN, results=path)
    assert_refused(path, f"different study, with {next(iter(change))}=", **change)


def test_an_existing_file_is_reused_only_when_asked(path):
    nonlin.compare(train, **DESIGN, results=path, label="a")
    assert_refused(path, "already exists. To reuse its runs, pass resume=True", resume=False, label="a")
    assert_refused(path, "with label='a' where this one has 'b'", label="b")
    assert finish(path, label="a") == finish(path) == []


def test_version_1_resumes(path):
    whole = (HERE / "results-v1.jsonl").read_bytes()
    for content in whole, b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n"):
        path.write_bytes(content)
        report = nonlin.compare(lambda *_: pytest.fail("it ran"), **DESIGN, results=path, resume=True)
        assert (report.reused_runs, report.arms) == (
            RUNS,
            json.loads((HERE / "comparison-v1.json").read_text())["arms"],
        )
    path.write_bytes(b"".join(whole.splitlines(keepends=True)[:11]))
    again = nonlin.compare(train, **DESIGN, results=path, resume=True, label="train-0bcd24df1d9d")
    assert (again.reused_runs, again.winner) == (10, "my gate")


def test_a_file_serves_one_study_at_a_time(path):
    path.with_name("link").symlink_to(path)

    def run(*run):
        if run == ("gelu", 0.01, 1):
            assert_refused(path, "in use by another study")
            assert_refused(path.with_name("link"), "in use by another study", resume=False)
            assert "in use by another study" in script(path, "live").stderr
        return train(*run)

    nonlin.compare(run, **DESIGN, results=path)
    assert finish(path) == []


def test_of_studies_that_start_together_one_gets_the_file(path):
    start = threading.Barrier(4)

    def study(loss):
        start.wait()
        with contextlib.suppress(ValueError):
            return loss, nonlin.compare(lambda *_: loss, ["a"], seeds=2, learning_rates=[1], results=path).arms[0][
                "mean"
            ]

    with ThreadPoolExecutor(4) as pool:
        [(loss, reported)] = filter(None, pool.map(study, range(4)))
    _, *runs = map(json.loads, path.read_text().splitlines())
    assert [run["outcome"]["loss"] for run in runs] == [loss, loss] and reported == loss


ORPHANING = """
import os, sys, nonlin
from simulated import DESIGN
def run(*_):
    if os.fork():
        os.kill(os.getpid(), 9)
    print("forked", flush=True)
    sys.stdin.read()
    os._exit(0)
nonlin.compare(run, **DESIGN, results=sys.argv[1])
"""


def test_a_worker_that_outlives_a_killed_study_does_not_keep_the_lock(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", ORPHANING, path], cwd=HERE, **pipes) as study:
        assert (study.stdout.readline(), study.wait()) == (b"forked\n", -signal.SIGKILL)
        assert len(finish(path)) == RUNS


@contextlib.contextmanager
def run_under_way(path):
    """An interrupted study's last run ends when this does, with a loss of 1."""
    has_started, may_end = threading.Event(), threading.Event()

    def run(_activation, _rate, seed):
        if seed == 1:
            assert has_started.wait(60)
            raise KeyboardInterrupt
        has_started.set()
        return float(may_end.wait(60))

    with ThreadPoolExecutor(2) as pool:
        with pytest.raises(KeyboardInterrupt):
            nonlin.compare(run, ["a"], seeds=2, learning_rates=[1], results=path, executor=pool)
        try:
            yield
        finally:
            may_end.set()


def test_a_run_that_ends_after_an_interrupt_stays_out_of_a_new_file(path):
    with run_under_way(path):
        old = path.rename(path.with_name("old"))
        finish(path)
    assert finish(path) == [] and '"loss": 1.0' in old.read_text()


@pytest.mark.parametrize("resume", [False, True])
def test_a_run_that_ends_after_an_interrupt_stays_out_of_the_next_study(path, resume):
    with run_under_way(path):
        if not resume:
            path.write_bytes(b"")
        nonlin.compare(lambda *_: 2.0, ["a"], seeds=2, learning_rates=[1], results=path, resume=resume)
    _, *runs = map(json.loads, path.read_text().splitlines())
    assert [run["outcome"]["loss"] for run in runs] == [2.0, 2.0]


def test_other_processes_are_kept_out_until_the_last_run_is_saved(path):
    with run_under_way(path):
        assert "in use by another study" in script(path, "live").stderr
    assert '"loss": 1.0' in path.read_text() and "from a different study" in script(path, "live").stderr


def test_a_full_disk_leaves_only_whole_runs(path, full_disk):
    with full_disk(2000), pytest.raises(OSError, match=r"runs\.jsonl"):
        nonlin.compare(train, **DESIGN, results=path)
    assert path.read_bytes().endswith(b"}\n") and 0 < len(finish(path)) < RUNS


@pytest.mark.parametrize("content", [b"a,b\n1,2", b"notes", b"\xff\x00", b'{"a": 1}\n{"b', b"\n", b"[" * 10**6])
def test_a_foreign_file_is_refused(path, content):
    path.write_bytes(content)
    assert_refused(path, "not a results file")


def test_a_newer_or_damaged_file_is_refused(path):
    nonlin.compare(train, **DESIGN, results=path)
    whole = path.read_text()
    path.write_text(whole.replace('"version": 1', '"version": 2'))
    assert_refused(path, "format version 2")
    path.write_text(whole.replace('"loss"', '"lo', 1)[:-9])
    assert_refused(path, "line 2 is damaged")
    for last in "my own note", "[" * 10**6, '{"\\u001b": 1}\n', whole.split("\n", 1)[1].replace("\n", "\r"):
        path.write_text(whole + last, newline="")
        assert_refused(path, f"line {RUNS + 2} is damaged")
    path.write_text(whole)
    os.truncate(path, len(whole) + (256 << 20) + 1)
    assert_refused(path, "longer than the limit of 256 MiB")


def test_arguments_that_cannot_resume_are_refused(tmp_path):
    for options, message in [
        ({"resume": True}, "needs `results`"),
        ({"resume": "no", "results": tmp_path / "a"}, "expected True or False"),
        ({"results": tmp_path}, "expected a regular file"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            nonlin.compare(train, **DESIGN, **options)
