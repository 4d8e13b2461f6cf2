"""Runs the real program in a folder of its own."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

OPSMITH = os.environ["OPSMITH"]
# Quick to compile, with a large space.
MATMUL = "matmul(f32[4,16], const f32[16,32])"
SERVE = ["serve", "--listen", "127.0.0.1:0", "--log", "opsmith.db"]


def wait_until(condition):
    limit = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < limit, "waited in vain"
        time.sleep(0.02)
    return result


class CommandTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("OPSMITH_")}
        self.environment["TMPDIR"] = str(self.folder)

    def start(self, *words, **streams):
        process = subprocess.Popen(
            [OPSMITH, *words],
            cwd=self.folder,
            env=self.environment,
            text=True,
            start_new_session=True,
            **{"stderr": subprocess.DEVNULL, **streams},
        )
        self.addCleanup(self.kill, process)
        return process

    @staticmethod
    def kill(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def opsmith(self, *words, status=0):
        """Returns its output, or its errors if it is to fail."""
        process = self.start(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        out, err = process.communicate(timeout=300)
        self.assertEqual(process.returncode, status, err)
        return err if status else out

    def serve(self, *options, port=0):
        """Starts a coordinator with a dashboard, for the commands that follow."""
        notices = self.folder / "notices"
        with notices.open("w") as stream:
            process = self.start(*SERVE, "--http", f"127.0.0.1:{port}", *options, stderr=stream)

        def said(pattern):
            self.assertIsNone(process.poll(), notices.read_text())
            return re.search(pattern, notices.read_text())

        self.url, port = wait_until(lambda: said(r"(https?://127.0.0.1:(\d+)/)")).groups()
        self.port = int(port)
        self.environment["OPSMITH_SERVER"] = wait_until(lambda: said(r"listening on (\S+) "))[1]
        return process

    def merge_records(self, records):
        """Makes opsmith.db from real records of MATMUL, each with the given fields replaced."""
        self.opsmith("tune", MATMUL, "--trials", "1", "--log", "real.db")
        lines = self.opsmith("log", "export", "--log", "real.db").splitlines()
        real = {record["kind"]: record for record in map(json.loads, lines)}
        (self.folder / "records.jsonl").write_text(
            "\n".join(
                json.dumps({**real[record["kind"]], "logged_at_us": at + 1, **record})
                for at, record in enumerate(records)
            )
        )
        self.opsmith("log", "merge", "records.jsonl", "--log", "opsmith.db")
