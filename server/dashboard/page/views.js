// The pages. Each is a function from a document and the route to elements.

const PAGE_ROWS = 25;
const ENDED = new Set(["DONE", "FAILED", "CANCELLED", "REFUSED"]);

const pill = (state) => h("span.pill", { "data-state": state }, state.replace("_", " "));
const heading = (title, ...aside) => h(".heading", h("h2", title), aside);
const card = (title, aside, ...body) => h("section.card", heading(title, aside), body);
const tile = (label, value, detail) =>
  h(".tile", h("span", label), h("b", value), h("small", detail));
const twoLines = (first, second) => [h(".clip", first), h("small.clip", second)];
const nameOf = (job) => job.name || "unnamed";
const busyAmong = (workers) => workers.filter(({ state }) => state === "busy").length;
const failuresOf = (job) => sum(Object.values(job.failures));

// A column is [title, cell(row), classes]. Narrow windows leave out those of class `wide`.
function table(columns, rows) {
  const cells = (tag, content) =>
    columns.map((column) => h(tag, { class: column[2] }, content(column)));
  return h("table",
    h("thead", h("tr", cells("th", ([title]) => title))),
    h("tbody", rows.map((row, at) => h("tr", cells("td", ([, cell]) => cell(row, at))))));
}

function pager(route, total) {
  if (total <= PAGE_ROWS && route.page === 0) return null;
  const link = (text, page) => {
    const exists = page >= 0 && (page === 0 || page * PAGE_ROWS < total);
    return h("a.button", { href: exists && hashOf({ ...route, page }) }, text);
  };
  const first = route.page * PAGE_ROWS;
  const last = Math.min(first + PAGE_ROWS, total);
  const range = `${count(first + 1)}–${count(last)} of ${count(total)}`;
  return h(".pager", h("span", first < total ? range : ""),
    link("Previous", first < total ? route.page - 1 : 0), link("Next", route.page + 1));
}

function knobChips(candidate) {
  return h(".knobs", h("span.template", candidate.template_name),
    knobsOf(candidate).map((knob) => h("span", knob)));
}

// A report cannot know whether a job still runs.
function jobPill(job, route) {
  return pill(route.live || ENDED.has(job.state) ? job.state.toLowerCase() : "unfinished");
}

// Of whichever budget is nearer its end. A running job with no budget ends when gains stop.
function progressBar(job, route) {
  const { trials, seconds } = job.options;
  const part = (used, budget) => (budget > 0 ? used / budget : 0);
  const spent = Math.max(part(job.trials, trials), part(job.seconds, seconds));
  const open = route.live && job.state === "RUNNING" && !Number(trials) && !seconds;
  const share = job.state === "DONE" || open ? 1 : Math.min(spent, 1);
  return h(".track.progress", { "data-state": open ? "open" : job.state.toLowerCase() },
    bar(share, "after"));
}

function trialsText(job) {
  const budget = job.options.trials;
  return budget > 0 ? someOf(job.trials, budget, "trial") : counted(job.trials, "trial");
}

function jobCell(job, route) {
  const waits = route.live && job.state === "WAITING";
  const target = job.conditions?.target ?? job.options.target;
  return twoLines(
    h("a", { href: `#job/${job.id}`, title: job.name }, h("span.id", job.id), nameOf(job)),
    waits ? job.message : `${counted(job.task_count, "task")} · ${target}`);
}

function jobsTable(jobs, route) {
  return table([
    ["Job", (job) => jobCell(job, route), "grow"],
    ["State", (job) => jobPill(job, route)],
    ["Progress", (job) => [progressBar(job, route),
      h("small", `${trialsText(job)} · ${duration(job.seconds)}`)], "wide meter"],
    ["Failed", (job) => (failuresOf(job) ? h("span.alarm", count(failuresOf(job))) : UNKNOWN),
      "number wide"],
    ["Default", (job) => time(job.default_us), "number wide"],
    ["Best", (job) => time(job.best_us), "number wide"],
    ["Gain", (job) => h("b", gain(job.default_us, job.best_us)), "number"],
  ], jobs);
}

function devicesCard(workers) {
  const devices = new Map();
  for (const worker of workers) {
    const key = `${worker.device}\n${worker.target}`;
    devices.set(key, [...(devices.get(key) ?? []), worker]);
  }
  return card("Devices", null, workers.length
    ? table([
      ["Device", ([{ device, target }]) => twoLines(device, target), "grow"],
      ["Workers", (group) => count(group.length), "number"],
      ["Busy", (group) => count(busyAmong(group)), "number"],
    ], [...devices.values()])
    : h("p.empty", "No worker is connected. Start one with ", h("code", "opsmith worker"), "."));
}

function causesIn(jobs) {
  const causes = Object.create(null);
  for (const [status, number] of jobs.flatMap((job) => Object.entries(job.failures))) {
    (causes[status] ??= { count: 0 }).count += Number(number);
  }
  return causes;
}

function jobsView({ jobs, job_count, unfinished, workers, trials, tuned }, route) {
  const scope = route.live ? "in the log" : "in this report";
  const hint = route.live
    ? ["No jobs yet. Submit one with ", h("code", "opsmith tune WORKLOAD --server HOST:PORT"), "."]
    : ["No jobs. Any winners are in the ", h("a", { href: "#log" }, "log"), "."];
  return [
    h(".tiles",
      tile("Jobs", count(job_count), route.live ? `${count(unfinished)} unfinished` : scope),
      workers && tile("Workers", count(workers.length), `${count(busyAmong(workers))} busy`),
      tile("Trials", count(trials), scope),
      tile("Winners", count(tuned), "ready to compile")),
    card("Jobs", null,
      jobs.length ? jobsTable(jobs, route) : h("p.empty", hint),
      pager(route, job_count)),
    h(".columns",
      workers && devicesCard(workers),
      card("Failures by cause", h("small", "in the jobs above"), failureBars(causesIn(jobs)))),
  ];
}

function workersView({ workers }) {
  return [
    devicesCard(workers),
    workers.length > 0 && card("Workers", null, table([
      ["Worker", (worker) => [h(".clip", h("span.id", worker.id), worker.name),
        worker.message ? h("small.alarm", worker.message) : null], "grow"],
      ["Device", (worker) => [h("", worker.device),
        h("small", `${worker.target} · ${worker.limits}`)], "half wide"],
      ["State", (worker) => pill(worker.state)],
      ["Threads", (worker) => count(worker.threads), "number wide"],
      ["Completed", (worker) => count(worker.completed), "number"],
    ], workers)),
  ];
}

// The workload's own tasks. One with ranges has `samples`, and their mean times.
function groupsOf({ tasks, groups }) {
  let next = 0;
  return groups.map(({ size, ...times }) => {
    const samples = tasks.slice(next, (next += size));
    const [first] = samples;
    const trials = sum(samples.map((task) => task.trials));
    return first.sample
      ? { task: first.sample.of, count: first.count, trials, samples, ...times } : first;
  });
}

function rangeCard(task, at) {
  if (!task.samples) return null;
  const names = extentsOf(task.samples[0].sample).map(([name]) => name).join(" × ");
  return h("article.card.task",
    h("details", h("summary", h("span.id", at + 1), h("code", task.task))),
    h(".figures",
      h("b", gain(task.default_us, task.best_us)),
      h("span", `GFLOP/s against ${names}`),
      h("small", counted(task.trials, "trial"))),
    speedCurve(task.samples));
}

function taskCard(task, at) {
  if (task.samples) return task.samples.map((sample) => taskCard(sample, at));
  return h("article.card.task",
    h("details", h("summary", h("span.id", at + 1),
      task.sample && h("b", `${extentsText(task.sample)} `), h("code", task.task))),
    h(".figures",
      h("b", time(task.best_us)),
      task.default_us > 0 &&
        h("span", `${gain(task.default_us, task.best_us)}, from ${time(task.default_us)}`),
      h("small", counted(task.trials, "trial"))),
    curve(task.digest, task.default_us, task.best_us),
    [task.changes && `Changed: ${task.changes}`, nearness(task), task.note]
      .filter(Boolean).map((remark) => h("p.note", remark)),
    task.best && knobChips(task.best));
}

function tasksTable(tasks) {
  const longest =
    Math.max(...tasks.map((task) => task.count * Math.max(task.default_us, task.best_us)));
  return table([
    ["Task", (task, at) =>
      h(".clip", { title: task.task }, h("span.id", at + 1), h("code", task.task)), "grow"],
    ["Count", (task) => count(task.count), "number wide"],
    ["Time × count", (task) => comparison(task, longest), "bars"],
    ["Default", (task) => time(task.default_us), "number wide"],
    ["Best", (task) => time(task.best_us), "number wide"],
    ["Gain", (task) => h("b", gain(task.default_us, task.best_us)), "number"],
  ], tasks);
}

const stillReading = ({ partial }) => h("small", partial && "Reading the log…");

function jobView(job, route) {
  const { conditions, options } = job;
  const tasks = groupsOf(job);
  const causes = causesIn([job]);
  for (const [status, cause] of Object.entries(causes)) {
    cause.message = job.tasks.map((task) => task.digest.failures[status]).find(Boolean)?.message;
  }
  const timed = tasks.filter((task) => task.default_us).length;
  const covered =
    timed < tasks.length ? someOf(timed, tasks.length, "task") : counted(timed, "task");
  const budget = options.trials > 0 ? `of ${count(options.trials)}, ` : "";
  const told = job.message !== "" && (route.live || ENDED.has(job.state));
  const kept = [...options.ops, options.template_name, ...knobsOf(options)].filter(Boolean);
  const bad = job.state === "FAILED" || job.state === "REFUSED";
  return [
    h(".title",
      h("h1", h("span.id", `Job ${job.id}`), h("span.name", nameOf(job)), jobPill(job, route)),
      h("p", [conditions?.device, conditions ? conditionsText(conditions) : options.target,
        `${options.strategy} search`, kept.length > 0 && `only ${kept.join(", ")}`,
      ].filter(Boolean).join(" · ")),
      progressBar(job, route)),
    h(".notices",
      told && h(bad ? "p.bad" : "p", job.message),
      job.notices.map((notice) => h("p", notice))),
    h(".tiles",
      tile("Gain", gain(job.default_us, job.best_us), `over ${covered}`),
      tile("Best", time(job.best_us), `default ${time(job.default_us)}`),
      tile("Trials", count(job.trials), `${budget}${count(failuresOf(job))} failed`),
      tile("Tuning time", duration(job.seconds), options.seconds ? `of ${duration(options.seconds)}`
        : options.trials > 0 ? "no limit" : "until gains stop")),
    card("Default against best", h("small", "time by task"), stackedBars(job, tasks)),
    tasks.some((task) => task.samples) && [
      heading("Speed against extent", legend("default", "winner")),
      h(".tasks", tasks.map(rangeCard))],
    heading("Best time against trials", stillReading(job),
      legend("steps", "samples", "failed", "default", "winner")),
    h(".tasks", tasks.map(taskCard)),
    tasks.length > 1 && card("Tasks", legend("before", "after"), tasksTable(tasks)),
    card("Failures by cause", null, failureBars(causes)),
  ];
}

// The columns of a list of winners, after the first.
const WINNER_COLUMNS = [
  ["Time", (best) => h("b", time(best.time_us)), "number"],
  ["GFLOP/s", (best) => (best.gflops ? best.gflops.toFixed(1) : UNKNOWN), "number wide"],
];

function logView({ series, matches }, route) {
  const rows = series.map(({ id, winners }) => ({ id, ...winners[0] }));
  return [
    h("input.search", {
      type: "search",
      maxlength: 250,
      value: route.search,
      spellcheck: "false",
      "aria-label": "Search the log",
      placeholder: "Search tasks, devices and knobs: conv2d winograd tile=4",
    }),
    card("Winners", h("small", route.search ? `${count(matches)} found` : count(matches)),
      rows.length ? table([
        ["Task and knobs", (best) => [
          h(".clip",
            h("a", { href: `#series/${best.id}`, title: best.task }, h("code", best.task))),
          knobChips(best.candidate)], "grow"],
        ["Device", ({ conditions }) => twoLines(conditions.device, conditionsText(conditions)),
          "device wide"],
        ...WINNER_COLUMNS,
      ], rows) : h("p.empty", route.search ? "No winner has all these words." : "No winners yet."),
      pager(route, matches)),
  ];
}

function seriesView(series) {
  const { winners, digest } = series;
  const [best] = winners;
  return [
    h(".title",
      h("h1", h("pre", best.task)),
      h("p", `${best.conditions.device} · ${conditionsText(best.conditions)}`)),
    card("Each template's winner", null, table([
      ["Knobs", ({ candidate }) => knobChips(candidate), "grow"],
      ["Published", (winner) => date(winner.logged_at_us), "number wide"],
      ...WINNER_COLUMNS,
    ], winners)),
    card("Best time against trials, over all jobs",
      [stillReading(series), legend("steps", "samples", "failed", "winner")],
      h(".large", curve(digest, 0, best.time_us))),
    card("Failures by cause", null, failureBars(digest.failures)),
  ];
}

