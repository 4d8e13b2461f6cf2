"""The commands on a log file."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import opsmith
import pandas
import pytest
from support import MATMUL, PROGRAM, command_line, linear_model, random, wait_until


def test_tunes_compiles_and_runs_an_expression(capsys):
    job = opsmith.tune(MATMUL, trials=4, threads=1, strategy="random", time="10m")
    assert (job["state"], job["trials"], job["threads"]) == ("done", 4, 1)
    assert job.keys() == opsmith.Job.__annotations__.keys()
    assert "job 1 done: 4 trials" in capsys.readouterr().err

    report = opsmith.compile(MATMUL, Path("größe 1.so"), threads=1, strict=True, progress=False)
    assert capsys.readouterr() == ("", "")
    assert report.keys() == opsmith.Compilation.__annotations__.keys()
    assert report["tasks"][0]["config"] == job["tasks"][0]["config"]
    x, w = random(8, 32), random(32, 48)
    y = opsmith.load(report["library"], {"w": w})(x)
    np.testing.assert_allclose(y, np.maximum(x @ w, 0), atol=1e-4)

    trials = pandas.DataFrame(opsmith.trials(job=job["job"], ops="MatMul"))
    assert list(trials.status) == ["ok"] * 4
    assert set(trials.columns) == opsmith.Trial.__annotations__.keys()
    assert trials.time_us.dtype == float
    (best,) = opsmith.best()
    assert best.keys() == opsmith.Best.__annotations__.keys()
    assert best["time_us"] == job["tasks"][0]["best_us"]
    assert opsmith.best(threads=7) == []


def test_a_model_is_the_same_as_its_file():
    w = random(64, 40)
    model = linear_model(w, batch="batch")
    onnx.save(model, "-model.onnx")
    listed = opsmith.tasks(model, dims={"batch": 3})
    assert listed == opsmith.tasks(Path("-model.onnx"), shapes={"x": (3, 64)})
    assert listed == command_line("tasks", "./-model.onnx", "--dim", "batch=3")
    assert listed[0].keys() == opsmith.Task.__annotations__.keys()

    opsmith.tune(model, dims={"batch": 3}, trials=1, log="own.db")
    opsmith.compile(model, "model.so", dims={"batch": 3}, log="own.db", strict=True)
    x = random(3, 64)
    np.testing.assert_allclose(opsmith.load("model.so")(x), np.maximum(x @ w, 0), atol=1e-4)


def test_a_range_is_tuned_at_samples():
    w = random(64, 40)
    model = linear_model(w, batch="batch")
    space = {"dims": {"batch": (1, 4)}, "typical": {"batch": 3}}
    job = opsmith.tune(model, trials=3, **space)
    assert [task["sample"]["extents"]["batch"] for task in job["tasks"]] == [1, 3, 4]
    (task,) = opsmith.compile(model, "model.so", strict=True, **space)["tasks"]
    assert task["variants"][-1]["up_to"] == {"batch": 4}
    x = random(2, 64)
    np.testing.assert_allclose(opsmith.load("model.so")(x), np.maximum(x @ w, 0), atol=1e-4)
    with pytest.raises(opsmith.InputError, match="least, most"):
        opsmith.tasks(model, dims={"batch": (1, 2, 3)})


def test_options_reach_the_program():
    (task,) = opsmith.tasks(MATMUL, target="cuda:sm_80", config={"stages": 2}, ops=["matmul"])
    knobs = {knob["name"]: knob["values"] for knob in task["templates"][0]["knobs"]}
    assert knobs["stages"] == [2]


def test_errors_have_the_command_lines_message():
    bad = "matmul(f32[2,3], f32[4,5])"
    printed = subprocess.run([PROGRAM, "tasks", bad], capture_output=True, text=True).stderr
    for command in opsmith.tasks, opsmith.tune:
        with pytest.raises(opsmith.InputError) as raised:
            command(bad)
        assert f"opsmith: {raised.value}\n" == printed
    with pytest.raises(opsmith.Error, match="the log lacks 1 of 1 tasks") as raised:
        opsmith.compile(MATMUL, "model.so", strict=True)
    assert not isinstance(raised.value, opsmith.InputError)
    with pytest.raises(opsmith.InputError, match="^the model: .*batch"):
        opsmith.tasks(linear_model(random(2, 2), batch="batch"))
    with pytest.raises(opsmith.InputError, match="missing.db"):
        opsmith.best(log="missing.db")
    with pytest.raises(opsmith.InputError, match="whole number from 1"):
        opsmith.tune(MATMUL, trials=0)
    with pytest.raises(opsmith.InputError, match="'ops' is empty"):
        opsmith.tasks(MATMUL, ops=[])
    with pytest.raises(TypeError, match="no option 'n_trial'"):
        opsmith.tune(MATMUL, n_trial=3)
    with pytest.raises(TypeError, match="not int"):
        opsmith.tasks(3)
    assert not os.listdir()


def test_the_version_is_the_programs():
    printed = subprocess.check_output([PROGRAM, "--version"], text=True)
    assert printed == f"opsmith {opsmith.__version__}\n"


def descendants(process):
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [child for listed in lists for child in listed.read_text().split()]
    return children + [further for child in children for further in descendants(child)]


def has_ended(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


@pytest.mark.parametrize("cause", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_job_leaves_no_process_and_resumes(cause):
    script = """
import opsmith, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
opsmith.tune("matmul(f32[96,96], const f32[96,96])", time="1h", strategy="random")"""
    command = [sys.executable, "-c", script]
    for expected in "job 1: 1 task", r" [1-9]\d* trials ":
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as user:
            assert any(re.search(expected, line) for line in user.stderr)
            started = descendants(user.pid)
            # As a terminal does.
            os.killpg(user.pid, cause)
            last_words = user.stderr.read()
        assert len(started) == 2
        wait_until(lambda started=started: all(map(has_ended, started)))
        if cause == signal.SIGINT:
            assert "KeyboardInterrupt\ninterrupted; the same command resumes job 1" in last_words
    assert {trial["job"] for trial in opsmith.trials()} == {1}
