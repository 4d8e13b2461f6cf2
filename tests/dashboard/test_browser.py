"""The dashboard and reports, as a browser shows them."""

import json
import shutil
import statistics
import sys
import unittest

from browser import PROGRAM, Browser
from fixture import MATMUL, CommandTest, wait_until

# With a slash, the job's file is in a folder.
JOB = "<script>window.ran=1</script><!--.onnx"
TENSOR = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1>"
DEVICE = '<script>window.ran=1</script> größe "{policy}" \'%_'


def field(number, value):
    """One short field of a protobuf message."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    data = value.encode() if isinstance(value, str) else value
    return bytes([number << 3 | 2, len(data) & 127 | 128, len(data) >> 7]) + data


def onnx_product(output):
    """Its output is declared with the wrong shape, so that a notice names it."""

    def tensor(name, *shape):
        extents = b"".join(field(1, field(1, extent)) for extent in shape)
        return field(1, name) + field(2, field(1, field(1, 1) + field(2, extents)))

    node = field(1, "a") + field(1, "b") + field(2, output) + field(4, "MatMul")
    inputs = field(11, tensor("a", 4, 16)) + field(11, tensor("b", 16, 32))
    graph = field(1, node) + inputs + field(12, tensor(output, 4, 31))
    return field(1, 8) + field(7, graph) + field(8, field(2, 17))


def microseconds(text):
    number, unit = text.split()
    return float(number) * {"µs": 1, "ms": 1e3}[unit]


class BrowserTest(CommandTest):
    @classmethod
    def setUpClass(cls):
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.close)

    def tearDown(self):
        self.browser.open("about:blank")
        problems, self.browser.problems = self.browser.problems, []
        self.assertEqual(problems, [])

    def expect_text(self, selector, text):
        """Waits for it, and checks that no markup came of it, even on a narrow window."""
        self.browser.wait_for(selector, lambda texts: any(text in shown for shown in texts))
        self.assertEqual(len(self.browser.texts("script, img")), 2)
        self.assertIsNone(self.browser.evaluate("window.ran"))
        for width in (360, 1280):
            self.browser.resize(width, 800)
            self.assertEqual(self.browser.evaluate("document.documentElement.scrollWidth"), width)

    def open_report(self, *options):
        self.opsmith("log", "report", "-o", "report.html", *options)
        self.browser.open("about:blank")
        self.browser.requests.clear()
        self.browser.open((self.folder / "report.html").as_uri())
        self.browser.wait_for(".tile")

    def test_plots_speed_against_extent(self):
        ranged = ["matmul(f32[T,16], const f32[16,32])", "--dim", "T=1..16"]
        job = json.loads(self.opsmith("tune", *ranged, "--trials", "4", "--json"))
        self.open_report()
        self.browser.click("td a")
        self.expect_text(".figures span", "GFLOP/s against T")
        self.assertEqual(self.browser.texts(".curve .x")[:3], ["1", "4", "16"])
        best = statistics.geometric_mean(task["best_us"] for task in job["tasks"])
        self.assertAlmostEqual(
            microseconds(self.browser.texts(".tile b")[1]) / best, 1, delta=0.006
        )

    def test_watches_a_running_job_whose_names_stay_text(self):
        browser = self.browser
        (self.folder / JOB).parent.mkdir()
        (self.folder / JOB).write_bytes(onnx_product(TENSOR))
        coordinator = self.serve()
        browser.open(self.url)
        self.expect_text(".empty", "No jobs yet")
        browser.evaluate("window.loadedOnce = true")

        self.opsmith("tune", JOB, "--time", "1h", "--strategy", "random", "--detach")
        self.expect_text("td a", JOB)
        browser.click("td a")
        self.expect_text("h1", JOB)
        self.expect_text(".notices p", f"output '{TENSOR}' is declared")
        self.expect_text(".notices p", "waiting for a worker")
        browser.click("summary")

        self.start("worker")
        browser.wait_for("h1 .pill", lambda texts: texts == ["running"])
        browser.wait_for("path.steps")
        first = browser.texts(".tile b")[2]
        browser.wait_for(".tile b", lambda texts: texts[2] != first)
        job = json.loads(self.opsmith("cancel", "1", "--json"))
        self.expect_text("h1 .pill", "cancelled")
        self.assertTrue(browser.evaluate("document.querySelector('details').open"))

        def expect_figures():
            task = job["tasks"][0]
            _, best, trials, _ = browser.texts(".tile b")
            self.assertEqual(trials, f"{job['trials']:,}")
            self.assertAlmostEqual(microseconds(best) / task["best_us"], 1, delta=0.006)
            knobs = [f"{knob}={value}" for knob, value in task["config"].items()]
            self.assertCountEqual(browser.texts(".knobs span"), [task["template"], *knobs])
            return browser.evaluate("document.querySelector('.curve').innerHTML")

        chart = expect_figures()
        browser.click("#tab-workers")
        self.expect_text("td", job["device"])
        self.assertTrue(browser.evaluate("window.loadedOnce"))
        self.assertFalse(
            [
                url
                for url in browser.requests
                if url.startswith("http") and not url.startswith(self.url)
            ]
        )

        for source in ([], ["--log", "opsmith.db"]):
            self.open_report(*source)
            browser.click("td a")
            self.expect_text("h1", JOB)
            self.expect_text(".notices p", TENSOR)
            self.assertEqual(expect_figures(), chart)
            self.assertEqual([url for url in browser.requests if url.startswith("http")], [])

        browser.open(self.url)
        self.expect_text("#status", "Live")
        self.kill(coordinator)
        self.expect_text("#status", "Reconnecting")
        self.serve(port=self.port)
        self.expect_text("#status", "Live")

    def test_the_log_is_searched_and_paged_alike_live_and_in_a_report(self):
        browser = self.browser
        others = [{"kind": "best", "device": f"Chip {number}"} for number in range(30)]
        odd = {"device": DEVICE, "config": {"rows": 77, "keep": "<b>"}}
        failure = {"kind": "trial", "status": "<i>", "time_us": None, "message": TENSOR, **odd}
        trials = [{"kind": "trial", "time_us": time_us, **odd} for time_us in (40, 50, 20)]
        self.merge_records([*others, failure, *trials, failure, {"kind": "best", **odd}])
        self.serve()
        self.opsmith("log", "report", "-o", "report.html")
        for url in (self.url, (self.folder / "report.html").as_uri()):
            browser.open(url + "#log")
            browser.wait_for(".pager span", lambda texts: texts == ["1–25 of 31"])
            self.expect_text("tbody tr:first-child", DEVICE)
            browser.click(".pager a:last-child")
            browser.wait_for("tbody tr", lambda rows: len(rows) == 6 and "Chip 0" in rows[-1])
            for search, found in [("MATMUL chip", 30), ("conv2d", 0), ("%_", 1), ("_%", 0)]:
                browser.type(".search", search)
                browser.wait_for(".heading small", [f"{found} found"].__eq__)
            browser.type(".search", "größe rows=77 keep=<b>")
            self.expect_text(".heading small", "1 found")
            browser.click("td a")
            self.expect_text(".causes pre", TENSOR)
            self.assertEqual(browser.texts(".causes code, .causes .number"), ["<i>", "2"])
            self.assertEqual(
                browser.evaluate("document.querySelector('.curve').ariaLabel"),
                "Fastest of 5 trials: 20.0 µs, at trial 4",
            )
            browser.open(url + "#job/9")
            self.expect_text(".empty", "There is no such job")

    def test_a_report_holds_what_its_filters_select(self):
        self.opsmith("tune", f"softmax({MATMUL})", "--trials", "4")
        self.opsmith("tune", "relu(f32[64])", "--trials", "1")
        self.open_report()
        self.assertEqual(self.browser.texts(".tile b"), ["2", "5", "3"])
        self.open_report("--ops", "Softmax")
        selected = json.loads(self.opsmith("log", "trials", "--ops", "Softmax", "--json"))
        self.assertEqual(self.browser.texts(".tile b"), ["1", str(len(selected)), "1"])
        self.expect_text(".selection", "--ops Softmax")
        self.browser.click("td a")
        self.assertEqual(self.browser.wait_for("summary code"), [selected[0]["task"]])

    def test_the_policy_stops_a_script_that_got_in(self):
        self.serve()
        self.open_report()
        report = self.folder / "report.html"
        report.write_text(report.read_text().replace("<main>", f"<main>{TENSOR}"))
        self.browser.open("about:blank")
        self.browser.open(report.as_uri())
        wait_until(lambda: self.browser.texts(".tile"))
        self.assertIsNone(self.browser.evaluate("window.ran"))
        self.assertIn("Content Security Policy", str(self.browser.problems))
        self.browser.open("about:blank")
        self.browser.problems.clear()


if __name__ == "__main__":
    if not shutil.which(PROGRAM):
        print(f"skipped: {PROGRAM} is not installed")
        sys.exit(77)
    unittest.main()
