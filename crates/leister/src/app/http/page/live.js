// All that changes by itself: it is fetched once a second while the page is in view.

/** @typedef {Record<"spouts" | "steps" | "sinks", Record<string, Record<string, number>>>} Books */
/**
 * @typedef {object} Status
 * @property {number} txid
 * @property {Books} books
 * @property {Record<string, Record<string, {offset?: number}>>} positions
 * @property {Record<string, {held_by: string | null, partitions: Record<string, number | null>}>} watermarks
 * @property {{address: string, leader: boolean, workers: number, key_groups: number, live_bytes: number}[]} [members]
 */
/**
 * @typedef {object} Overview
 * @property {string} job
 * @property {Block[]} blocks
 * @property {{cause: string, what: string, remedy: string}[]} reasons
 * @property {Record<string, number>[]} commits
 * @property {{txid: number, time_ms: number, error: string}[]} retries
 * @property {{title: string, now: string, svg: string}[]} charts
 * @property {string[]} states
 * @property {string[]} functions
 * @property {{position: string, reason: string, record: string | null}[] | null} letters
 * @property {Status | null} status
 */

const MAX_PARTITIONS = 200;
/** @type {Record<string, [string, string]>} A label and a tone for each cause that is not plain running. */
const HEALTH = {
  outage: ["paused", "bad"],
  regrouping: ["regrouping", "bad"],
  failed: ["failed", "bad"],
  unreachable: ["no answer", "bad"],
  ended: ["ended", "warn"],
  retry: ["retrying", "warn"],
  stuck: ["waiting", "warn"],
  "partition-down": ["degraded", "warn"],
  late: ["late input", "warn"],
  behind: ["catching up", "good"],
};
/** @type {{at: number, books: Books}[]} The last few readings, from which rates are worked out. */
let readings = [];

/** @param {number} ms */
function timeOfDay(ms) {
  return new Date(ms).toLocaleTimeString("en-GB");
}

/** A member that the object itself has, whatever the name. @template T @param {Record<string, T>} all @param {string} name */
function own(all, name) {
  return Object.hasOwn(all, name) ? all[name] : undefined;
}

/** @param {Overview["reasons"]} reasons */
function showReasons(reasons) {
  const [label, tone] = own(HEALTH, reasons[0]?.cause) ?? ["running", "good"];
  Object.assign(byId("health"), { textContent: label, className: `pill ${tone}` });
  byId("why").className = `card wide ${tone}`;
  replace("why", ...reasons.flatMap((it) => [make("p", "", it.what), make("p", "muted", it.remedy)]));
}

/** @param {Overview["charts"][0]} chart */
function chartCard({ title, now, svg }) {
  const drawing = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
  return make("div", "card", make("h2", "", title), make("strong", "", now), drawing);
}

/** @param {Block} block @param {Block[]} blocks @returns {Rates} */
function ratesOf(block, blocks) {
  const [first, last] = [readings[0], readings[readings.length - 1]];
  /** @param {keyof Books} kind @param {string} field */
  const rate = (kind, field) => {
    const [before, now] = [first, last].map((it) => own(it.books[kind], block.book)?.[field] ?? 0);
    return Math.max(0, now - before) / Math.max(0.001, (last.at - first.at) / 1000);
  };
  if (block.kind === "export") return {};
  if (block.kind === "spout") return { given: rate("spouts", "read") };
  if (block.kind === "sink") return { taken: rate("sinks", "written") };
  const feeds = blocks.some((other) => other.kind !== "export" && other.inputs.includes(blocks.indexOf(block)));
  return { taken: rate("steps", "records_in"), given: feeds ? rate("steps", "records_out") : undefined };
}

/** @param {Status} status */
function partitionRows({ positions, watermarks }) {
  return Object.entries(positions).flatMap(([spout, partitions]) =>
    Object.entries(partitions).map(([name, position]) => {
      const times = own(watermarks, spout);
      const time = times && own(times.partitions, name);
      const shown = typeof time === "number" ? new Date(time).toISOString().replace("T", " ").slice(0, -1) : "";
      const place = position?.offset ?? (typeof position === "number" ? position : JSON.stringify(position));
      return [spout, name, place, times?.held_by === name ? `${shown} ◂` : shown];
    }),
  );
}

/** @param {Status} status @param {Block[]} blocks */
function showStatus(status, blocks) {
  const { books, members = [] } = status;
  readings = [...readings.slice(-4), { at: performance.now(), books }];
  drawGraph(blocks, blocks.map((block) => ratesOf(block, blocks)));
  const partitions = partitionRows(status);
  byId("facts").textContent = `txid ${whole(status.txid)}${members.length ? ` · ${members.length} members` : ""}`;
  const spouts = Object.entries(books.spouts).map(([name, it]) => [`spout ${name}`, it.read, it.passed, it.late, it.dead]);
  const steps = blocks.flatMap((block) => {
    const it = own(books.steps, block.book);
    return it && block.kind === "state" ? [[shortName(block), it.records_in, it.records_out, it.late, it.dead]] : [];
  });
  const sinks = Object.entries(books.sinks).map(([name, it]) => [`sink ${name}`, it.written, "", "", ""]);
  fill("books", ["", "in", "out", "late", "dead"], [...spouts, ...steps, ...sinks], "Nothing is committed yet.");
  const more = partitions.length > MAX_PARTITIONS ? [["", `and ${partitions.length - MAX_PARTITIONS} more`, "", ""]] : [];
  const titles = ["spout", "partition", "position", "watermark, UTC (◂ holds it)"];
  fill("partitions", titles, [...partitions.slice(0, MAX_PARTITIONS), ...more], "None has been read yet.");
  byId("cluster").hidden = !members.length;
  const rows = members.map((it) => [it.address, it.leader ? "leader" : "", it.workers, it.key_groups, it.live_bytes]);
  fill("members", ["address", "role", "workers", "key groups", "bytes of rows"], rows, "");
}

/** @param {Overview} overview */
function show({ job, blocks, reasons, commits, retries, charts, states, functions, letters, status }) {
  document.title = `${job} · Leister`;
  byId("job").textContent = job;
  showReasons(reasons);
  replace("charts", ...charts.map(chartCard));
  const recent = commits.slice(0, 10).map((it) => [timeOfDay(it.time_ms), it.txid, it.attempt + 1, it.read, it.written, it.latency_ms]);
  fill("commits", ["time", "txid", "attempt", "read", "written", "latency, ms"], recent, "None in this run.");
  fill("retries", ["time", "txid", "error"], retries.map((it) => [timeOfDay(it.time_ms), it.txid, it.error]), "None in this run.");
  const noLetters = letters ? "None has been published." : "None are kept; --dead-letters DIR sets bad and late records aside.";
  fill("letters", ["position", "reason", "record"], (letters ?? []).map((it) => [it.position, it.reason, it.record ?? ""]), noLetters);
  byId("drpc").hidden = !functions.length;
  offer("function", functions);
  if (status) {
    showStatus(status, blocks);
    if (offer("state", states)) browse("");
  }
}

async function refresh() {
  try {
    show(JSON.parse(await ask("page/overview")));
    [byId("main").hidden, byId("login").hidden] = [false, true];
  } catch (error) {
    const needsToken = error instanceof Unauthorized;
    [byId("main").hidden, byId("login").hidden] = [needsToken, !needsToken];
    showReasons([{ cause: "unreachable", what: `The job does not answer: ${error}.`, remedy: "It may have ended. This page keeps trying." }]);
    if (needsToken) byId("health").textContent = sessionStorage.getItem("token") ? "wrong token" : "locked";
  }
}

onSubmit("login", () => {
  sessionStorage.setItem("token", byId("token").value);
  refresh();
});

(async () => {
  for (;;) {
    if (!document.hidden) await refresh();
    await new Promise((wake) => setTimeout(wake, 1000));
  }
})();
