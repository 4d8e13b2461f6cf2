// Routes, and keeps the page up to date with its server or shows the documents of a report.

const REFRESH_MS = 1000;
const PATIENCE_MS = 10000;
const REPORT = JSON.parse(document.getElementById("documents").textContent);
const ROUTES = {
  jobs: { tab: "jobs", view: jobsView, path: () => "jobs" },
  job: { tab: "jobs", view: jobView, path: (id) => `job/${id}` },
  log: { tab: "log", view: logView, path: () => "log" },
  series: { tab: "log", view: seriesView, path: (id) => `series/${id}` },
  ...(REPORT ? {} : { workers: { tab: "workers", view: workersView, path: () => "jobs" } }),
};

// From a hash such as #job/3 or #log?q=conv2d&page=1.
function currentRoute() {
  const [, name, id, query] = location.hash.match(/^#(\w+)(?:\/(\d+))?(?:\?(.*))?$/) ?? [];
  const parameters = new URLSearchParams(query);
  return {
    name: Object.hasOwn(ROUTES, name) ? name : "jobs",
    id: Number(id ?? 0),
    search: parameters.get("q") ?? "",
    page: Math.max(parseInt(parameters.get("page")) || 0, 0),
    live: !REPORT,
  };
}

const queryOf = ({ search, page }) =>
  new URLSearchParams({ ...(search && { q: search }), ...(page && { page }) }).toString();
const hashOf = (route) => `#${route.name}${queryOf(route) && "?"}${queryOf(route)}`;

// What the server would answer, from the report's documents.
function fromReport({ name, id, search, page }) {
  const paged = (rows) => rows.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
  if (name === "jobs") return { ...REPORT.jobs, jobs: paged(REPORT.jobs.jobs) };
  if (name === "job") return REPORT[`job/${id}`];
  if (name === "series") return REPORT.log[id - 1];
  const words = search.toLowerCase().split(/\s+/);
  const found = REPORT.log.filter(({ winners: [{ task, conditions, candidate }] }) => {
    const text = [task, conditions.target, conditions.device, candidate.template_name,
      knobsOf(candidate)].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  found.sort((a, b) => b.winners[0].logged_at_us - a.winners[0].logged_at_us);
  return { matches: found.length, series: paged(found) };
}

async function fromServer(route) {
  // Not relative to the page's own address, which may hold a password that fetch refuses.
  const address = new URL(`data/${ROUTES[route.name].path(route.id)}?${queryOf(route)}`,
    location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) })
    .catch(() => Promise.reject(new Error("Reconnecting…")));
  if (response.status === 404) return null;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function showStatus(state, text) {
  const status = document.getElementById("status");
  status.dataset.state = state;
  if (status.textContent !== text) status.textContent = status.title = text;
}

// Says which of `log report`'s filters made the report.
function selection() {
  const { ops, target, device, threads, template_name, job } = REPORT.about.filter;
  const given = Object.entries({
    ops: ops.join(),
    target,
    "device-model": device,
    threads,
    template: template_name,
    job: Number(job),
  }).filter(([, value]) => value).map(([option, value]) => `--${option} ${value}`);
  return given.length > 0 &&
    h("p.selection", "Selected with ", h("code", given.join(" ")));
}

let shown = {};
function show(route, data) {
  const text = JSON.stringify([route, data]);
  if (text === shown.text) return;
  const { tab, view } = ROUTES[route.name];
  const page = h("main", REPORT && selection(), data ? view(data, route)
    : h("p.empty", `There is no such ${route.name === "job" ? "job" : "task"}.`));
  const place = `${route.name}/${route.id}/${route.page}`;
  if (place !== shown.place) scrollTo(0, 0);
  const main = document.querySelector("main");
  if (route.name === shown.name && route.id === shown.id) patch(main, page);
  else main.replaceWith(page);
  if (place !== shown.place) document.getElementById("tooltip").hidden = true;
  shown = { ...route, text, place };
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.id === `tab-${tab}`);
  }
  const section = document.getElementById(`tab-${tab}`).text;
  document.title = `${route.name === "job" ? `Job ${route.id}` : section} · opsmith`;
}

// Only the latest call draws and goes on, so a slow answer never covers a newer one.
let latest = 0;
async function refresh() {
  const route = currentRoute();
  if (REPORT) return show(route, fromReport(route));
  const turn = ++latest;
  const result = await fromServer(route).catch((error) => error);
  if (turn !== latest) return;
  const failed = result instanceof Error;
  showStatus(failed ? "lost" : "live", failed ? result.message : "Live");
  if (!failed) show(route, result);
  const again = () => turn === latest && !document.hidden && refresh();
  setTimeout(again, result?.partial ? 0 : REFRESH_MS);
}

addEventListener("hashchange", () => {
  const search = document.querySelector(".search");
  if (search) search.value = currentRoute().search;
  refresh();
});
addEventListener("visibilitychange", () => document.hidden || refresh());

let typing;
addEventListener("input", ({ target }) => {
  history.replaceState(null, "", hashOf({ name: "log", search: target.value }));
  clearTimeout(typing);
  typing = setTimeout(refresh, 120);
});

addEventListener("pointermove", ({ target, clientX, clientY }) => {
  const tooltip = document.getElementById("tooltip");
  tooltip.hidden = !target.hover;
  if (!target.hover) return;
  const { left, width } = target.getBoundingClientRect();
  tooltip.textContent = target.hover((clientX - left) / width);
  const furthest = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
  tooltip.style.left = `${Math.min(clientX + 12, furthest)}px`;
  tooltip.style.top = `${clientY - 36}px`;
});

if (REPORT) {
  document.getElementById("tab-workers").remove();
  showStatus("report", `Report of ${date(REPORT.about.written_at * 1e6)}`);
}
refresh();
