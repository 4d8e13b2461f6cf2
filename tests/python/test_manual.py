"""Runs the examples of the README and the manual, on a small model and with small budgets."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import opsmith
import pytest
from manual import PAGES, blocks
from support import PROGRAM, ROOT, linear_model, random

# Such a command needs a GPU, a daemon of its own or a shell. Only its words are checked.
NEEDS_MORE = re.compile(
    r"^opsmith (serve|worker|watch|cancel|jobs|workers)\b|--(server|detach|tls|token)|[$|<>]"
    r"|^opsmith (tune|run)\b(?!.*--emulate).*--target cuda"
)


def commands_of(page):
    for block in blocks("sh"):
        if block.page == page:
            for line in block.text.replace("\\\n", " ").splitlines():
                if match := re.match(r"(\S*/)?((opsmith|sqlite3) .*?)( +&)?( +#.*)?$", line):
                    yield match[2]


def check_words(words):
    path = words[1 : 3 if words[1] == "log" else 2]
    usage = subprocess.check_output([PROGRAM, *path, "--help"], text=True)
    assert " ".join(["Usage: opsmith", *path]) in usage
    offered = re.findall(r"--?[a-z][-a-z0-9]*", usage)
    for word in words:
        assert not word.startswith("-") or word.partition("=")[0] in offered, words


def supply_files(words):
    """Stands in for the reader's own."""
    dims = re.findall(r"(\w+)=\d+", " ".join(re.findall(r"--dim (\S+)", " ".join(words))))
    for word in words:
        if word.endswith(".onnx"):
            model = linear_model(random(16, 8))
            for dim in dims:
                model.graph.input.append(onnx.helper.make_tensor_value_info(dim, 1, [dim]))
            onnx.save(model, word)
        elif word.startswith("x="):
            np.save(word[2:], random(4, 16))


def with_small_budget(words):
    text = re.sub(r" --(time|trials) \S+", "", shlex.join(words))
    return shlex.split(text + " --trials 2")


@pytest.mark.parametrize("page", [page.name for page in PAGES if any(commands_of(page.name))])
def test_commands(page):
    Path("examples").symlink_to(ROOT / "examples")
    opsmith.tune("conv2d(f32[1,2,4,4], const f32[2,2,1,1])", trials=1)
    for command in commands_of(page):
        words = shlex.split(command)
        if words[0] == "opsmith":
            check_words(words)
            if NEEDS_MORE.search(command):
                continue
            supply_files(words)
            words = [PROGRAM, *(with_small_budget(words) if words[1] == "tune" else words)[1:]]
        subprocess.run(words, check=True)


def test_python(coordinator):
    coordinator.add_worker()
    onnx.save(linear_model(random(16, 8), batch="batch"), "model.onnx")
    # test_torch.py runs the others.
    examples = [block.text for block in blocks("python") if "torch" not in block.text]
    assert examples
    for example in examples:
        quick = re.sub(r"\b(time|trials)=[\w\"]+", "trials=2", example)
        exec(re.sub(r"[\w.]+:7440", coordinator.address, quick), {})


def test_the_operator_language():
    examples = [block.text for block in blocks("") if block.page == "language.md"]
    assert examples
    for example in examples:
        Path("example.op").write_text(example)
        assert opsmith.tasks("example.op", dims={"N": 8} if "--dim N=8" in example else {})


def test_the_cmake_package():
    def run(*command):
        return subprocess.check_output(command, text=True)

    run("cmake", "--install", PROGRAM.resolve().parent, "--prefix", "prefix")
    assert Path("prefix/include/opsmith/library.h").exists()
    (example,) = blocks("cmake")
    header = "cmake_minimum_required(VERSION 3.25)\nproject(app C)\n"
    Path("CMakeLists.txt").write_text(header + example.text)
    Path("call_library.c").symlink_to("prefix/share/doc/opsmith/examples/call_library.c")
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={Path('prefix').absolute()}")
    run("cmake", "--build", "build")
    assert run("build/app") == "y = [[14, 1], [32, 0]]\n"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
