// Numbers and records as text. Protobuf's JSON gives 64-bit integers as strings.

const UNKNOWN = "–";

const sum = (numbers) => numbers.reduce((total, number) => total + Number(number), 0);
const count = (number) => Number(number).toLocaleString("en-US");
const counted = (number, noun) => `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;
const someOf = (some, all, noun) => `${count(some)} of ${counted(all, noun)}`;
const percent = (share) => `${(100 * share).toFixed(2)}%`;
const gain = (before, after) => (before && after ? `${(before / after).toFixed(2)}×` : UNKNOWN);

// Three significant digits. An axis leaves out trailing zeros.
function time(microseconds, zeros = true) {
  if (!microseconds) return UNKNOWN;
  const rounded = Number(microseconds.toPrecision(3));
  const [unit, size] = rounded >= 1e6 ? ["s", 1e6] : rounded >= 1e3 ? ["ms", 1e3] : ["µs", 1];
  const digits = { maximumSignificantDigits: 3, minimumSignificantDigits: zeros ? 3 : 1 };
  return `${(rounded / size).toLocaleString("en-US", digits)} ${unit}`;
}

function duration(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  const rest = (number, unit) => (number % 60 ? ` ${number % 60} ${unit}` : "");
  if (minutes < 60) return `${minutes} min${rest(whole, "s")}`;
  return `${Math.floor(minutes / 60)} h${rest(minutes, "min")}`;
}

function date(microseconds) {
  const style = { dateStyle: "medium", timeStyle: "short" };
  return new Date(Number(microseconds) / 1000).toLocaleString(undefined, style);
}

function conditionsText(conditions) {
  const { target, threads, tf32, cold_weights } = conditions;
  return [
    target,
    target.startsWith("cpu") && counted(threads, "thread"),
    tf32 && "TF32",
    cold_weights && "cold weights",
  ].filter(Boolean).join(" · ");
}

const extentsOf = ({ extents }) => Object.entries(extents).sort();
const extentsText = (sample) => extentsOf(sample).map((pair) => pair.join("=")).join(", ");

const nearness = ({ of_limit, limit }) =>
  limit && `${Math.round(100 * of_limit)}% of the ${limit} limit`;

// As `--config` takes them.
const knobsOf = ({ config }) =>
  Object.entries(config).map(([knob, value]) => `${knob}=${value}`).sort();

