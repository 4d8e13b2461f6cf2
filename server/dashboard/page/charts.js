// The charts. They are laid out in percentages, so they fit any width without being measured.

const bar = (share, kind) => h(`.fill.${kind}`, { style: { width: percent(share) } });

// The multiples of a round step between `low` and `high`: at most `most` + 1 of them.
function roundTicks(low, high, most, smallestStep = 0) {
  const rough = Math.max((high - low) / most, smallestStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const ticks = [];
  for (let at = Math.ceil(low / step); at * step <= high; ++at) ticks.push(at * step);
  return ticks;
}

// A logarithmic axis. The slowest tenth of the samples may lie above it.
function timeAxis({ records, samples }, marks) {
  const times = samples.map(([, us]) => us).filter(Boolean).sort((a, b) => a - b);
  const slow = times[Math.floor(times.length * 0.9)];
  const shown = [slow, records[0][1], records.at(-1)[1], ...marks].filter(Boolean);
  const [fastest, slowest] = [Math.min(...shown), Math.max(...shown)];
  const margin = Math.max((slowest / fastest) ** 0.12, 1.04);
  const [low, high] = [fastest / margin, slowest * margin];
  let ticks = roundTicks(low, high, 5);
  if (high / low > 4) {
    const multiples = high / low > 50 ? [1] : high / low > 10 ? [1, 2, 5] : [1, 2, 3, 5];
    ticks = Array.from({ length: 16 }, (_, at) => multiples.map((m) => m * 10 ** (at - 4)))
      .flat().filter((us) => us >= low && us <= high);
  }
  return { ticks, y: (us) => Math.max(0, Math.log(high / us) / Math.log(high / low)) };
}

// The fastest time so far against trials, over the trials themselves.
function curve(digest, defaultUs, bestUs) {
  const { trials, records, samples, stride } = digest;
  if (!records.length) return h(".curve.blank", trials ? "Every trial failed" : "No trials");
  const { ticks, y } = timeAxis(digest, [defaultUs, bestUs]);
  const x = (trial) => (trial - 1) / Math.max(trials - 1, 1);
  const at = (share) => (1000 * share).toFixed(1);
  const dots = (points) =>
    points.map(([trial, us]) => `M${at(x(trial))} ${us ? at(y(us)) : 0}h.01`).join("");
  const level = (kind, us) => h(`line.${kind}`, { x2: 1000, y1: at(y(us)), y2: at(y(us)) });
  const [start, ...falls] = records.map(([trial, us]) => [at(x(trial)), at(y(us))]);
  const steps = `M${start}${falls.map(([across, down]) => `H${across}V${down}`).join("")}H1000`;
  const hover = (share) => {
    const pointed = Math.round(1 + share * (trials - 1));
    const [trial, us] = records.findLast(([number]) => number <= pointed) ?? records[0];
    return `${time(us)}, reached at trial ${count(trial)}`;
  };
  const [lastTrial, fastest] = records.at(-1);
  const label = `Fastest of ${counted(trials, "trial")}: ${time(fastest)}, at trial ${lastTrial}`;
  return h(".curve", { role: "img", "aria-label": label },
    h(".plot", { hover },
      h("svg", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none" },
        ticks.map((us) => level("grid", us)),
        h("path.area", { d: `${steps}V1000H${start[0]}z` }),
        defaultUs > 0 && level("default", defaultUs),
        h("path.samples", { d: dots(samples.filter(([, us]) => us)) }),
        h("path.failed", { d: dots(samples.filter(([, us]) => !us)) }),
        h("path.steps", { d: steps }),
        bestUs > 0 && h("path.winner", { d: `M1000 ${at(y(bestUs))}h.01` })),
      ticks.map((us) => h("span.y", { style: { top: percent(y(us)) } }, time(us, false))),
      [1, ...roundTicks(2, trials, 5, 1).filter((trial) => x(trial) > 0.1)].map((trial) =>
        h("span.x", { style: { left: percent(x(trial)) } }, count(trial))),
      stride > 1 && h("span.stride", `1 trial in ${count(stride)} is drawn`)));
}

// GFLOP/s against the extents of a task's samples, which are spaced by the logarithm of their work.
function speedCurve(samples) {
  const timed = samples.filter((task) => task.best_us > 0);
  if (!timed.length) return h(".curve.blank", "No trials");
  const speed = (task, field) => task.operations / task[field] / 1000;
  const top = 1.08 * Math.max(...timed.map((task) => speed(task, "best_us")));
  const works = samples.map((task) => Math.log(task.operations || 1));
  const span = works.at(-1) - works[0];
  const x = (task) => 0.04 + 0.92 * (span ? (works[samples.indexOf(task)] - works[0]) / span : 0.5);
  const y = (gflops) => Math.max(0, 1 - gflops / top || 0);
  const at = (share) => (1000 * share).toFixed(1);
  const points = (field) => timed.filter((task) => task[field] > 0)
    .map((task) => `${at(x(task))} ${at(y(speed(task, field)))}`);
  const line = (kind, field) => points(field).length > 0 &&
    h(`path.${kind}`, { d: `M${points(field).join("L")}` });
  const words = (task) => [extentsText(task.sample), `${speed(task, "best_us").toFixed(1)} GFLOP/s`,
    time(task.best_us), nearness(task)].filter(Boolean).join(", ");
  const hover = (share) =>
    words(timed.toSorted((a, b) => Math.abs(x(a) - share) - Math.abs(x(b) - share))[0]);
  const ticks = top > 0 ? roundTicks(0, top, 4) : [];
  return h(".curve", { role: "img", "aria-label": `Speed at ${timed.map(words).join("; ")}` },
    h(".plot", { hover },
      h("svg", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none" },
        ticks.map((tick) => h("line.grid", { x2: 1000, y1: at(y(tick)), y2: at(y(tick)) })),
        line("default", "default_us"),
        line("steps", "best_us"),
        h("path.winner", { d: points("best_us").map((point) => `M${point}h.01`).join("") })),
      ticks.map((tick) => h("span.y", { style: { top: percent(y(tick)) } }, count(tick))),
      samples.map((task) => h("span.x", { style: { left: percent(x(task)) } },
        extentsOf(task.sample).map(([, extent]) => extent).join("×")))));
}

const LEGEND = {
  steps: "Fastest so far",
  samples: "Trial",
  failed: "Failed",
  default: "Default",
  winner: "Best",
  before: "Default",
  after: "Best",
};
const legend = (...kinds) =>
  h(".legend", kinds.map((kind) => h("span", h(`i.${kind}`), LEGEND[kind])));

// The workload's time by default and at best, each cut into its tasks.
function stackedBars(job, tasks) {
  const longest = Math.max(job.default_us, job.best_us);
  const part = (field) => (task, at) => {
    const share = (task.count * task[field]) / longest;
    const hover = () => `Task ${at + 1}: ${task.count} × ${time(task[field])}`;
    return task.default_us > 0 &&
      h("span", { hover, style: { width: percent(share) } }, h("i", at + 1));
  };
  const row = (title, field, kind) => [
    h("span", title),
    h(`.stack.${kind}-parts`, tasks.map(part(field))),
    h("b.number", time(job[field])),
  ];
  if (!longest) return h("p.empty", "No default has a time yet.");
  return h(".stacks", row("Default", "default_us", "before"), row("Best", "best_us", "after"));
}

// A task's part of the workload's time, by default and at best, against the `longest` part.
function comparison(task, longest) {
  const share = (us) => (task.count * us) / longest || 0;
  return h(".pair", bar(share(task.default_us), "before"), bar(share(task.best_us), "after"));
}

// `causes` maps a status to its `count`, and perhaps its first `message`.
function failureBars(causes) {
  const rows = Object.entries(causes).sort(([, a], [, b]) => b.count - a.count);
  if (!rows.length) return h("p.empty", "No trial has failed.");
  return h(".causes", rows.map(([status, cause]) => [
    h("code", status),
    h(".track", bar(cause.count / rows[0][1].count, "bad")),
    h("span.number", count(cause.count)),
    cause.message ? h("pre", cause.message) : null,
  ]));
}

