// The state browser, and the box that calls functions.

const PAGE_ROWS = 25;
/** The key at which the next page starts, as JSON. */
let nextKey = "";

/** Keeps each number as it was written, since a key may have more digits than a double. @param {string} text */
function parseExactly(text) {
  const { rawJSON } = /** @type {{rawJSON?: (text: string) => unknown}} */ (JSON);
  /** @param {string} _ @param {unknown} value @param {{source: string}} [context] */
  const revive = (_, value, context) => (typeof value === "number" && rawJSON && context ? rawJSON(context.source) : value);
  return JSON.parse(text, revive);
}

/** @param {string} from */
async function browse(from) {
  const titles = ["key", "namespace", "entry", "value"];
  try {
    const query = new URLSearchParams({ from, limit: String(PAGE_ROWS) });
    /** @type {{rows: Record<string, unknown>[], next: unknown, txid: unknown}} */
    const page = parseExactly(await ask(`state/${encodeURIComponent(byId("state").value)}?${query}`));
    const shown = titles.filter((title) => page.rows.some((row) => title in row));
    fill("rows", shown, page.rows.map((row) => shown.map((title) => JSON.stringify(row[title]) ?? "")), "No rows.");
    nextKey = page.next === null ? "" : JSON.stringify(page.next);
    byId("found").textContent = `as of txid ${JSON.stringify(page.txid)}`;
  } catch (error) {
    fill("rows", [], [], String(error));
    nextKey = "";
  }
  byId("next").disabled = !nextKey;
}

/** Says whether the choices have changed. @param {string} id @param {string[]} names */
function offer(id, names) {
  const isNew = byId(id).children.length !== names.length;
  if (isNew) byId(id).replaceChildren(...names.map((name) => new Option(name)));
  return isNew;
}

/** @param {string} id @param {() => unknown} action */
function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

onSubmit("search", () => browse(byId("key").value));
byId("state").addEventListener("change", () => browse(byId("key").value));
byId("next").addEventListener("click", () => browse(nextKey));
onSubmit("call", async () => {
  const reply = ask(`drpc/${encodeURIComponent(byId("function").value)}`, byId("args").value);
  byId("reply").textContent = await reply.catch(String);
});
