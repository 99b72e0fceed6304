// Making elements, and asking the job. The scripts are joined into one, in this order: dom, graph,
// browse, live. What comes from the job goes into the page only as text.

const MAX_CELL_CHARACTERS = 2000;

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLInputElement} */ (document.getElementById(id));
}

/** @param {string} tag @param {string} className @param {(string | Node)[]} children */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** @param {number} value */
function whole(value) {
  return value.toLocaleString("en-US", { maximumFractionDigits: 0 });
}

/**
 * Fills a table, and leaves it alone if nothing has changed, so that its text can be selected.
 * @param {string} id @param {string[]} titles @param {(string | number)[][]} rows @param {string} ifEmpty
 */
function fill(id, titles, rows, ifEmpty) {
  /** @param {string | number} value */
  const text = (value) => {
    if (typeof value === "number") return whole(value);
    return value.length > MAX_CELL_CHARACTERS ? `${value.slice(0, MAX_CELL_CHARACTERS)}…` : value;
  };
  /** @param {number} column */
  const align = (column) => (rows.some((row) => typeof row[column] === "number") ? "number" : "");
  const classes = titles.map((_, column) => align(column));
  /** @param {string} tag @param {(string | number)[]} cells */
  const line = (tag, cells) => make("tr", "", ...cells.map((cell, at) => make(tag, classes[at], text(cell))));
  const lines = rows.length ? [line("th", titles), ...rows.map((row) => line("td", row))] : [make("tr", "muted", make("td", "", ifEmpty))];
  replace(id, make("tbody", "", ...lines));
}

/** @param {string} id @param {Element[]} children */
function replace(id, ...children) {
  const old = [...byId(id).children];
  if (old.length !== children.length || old.some((child, at) => !child.isEqualNode(children[at]))) {
    byId(id).replaceChildren(...children);
  }
}

class Unauthorized extends Error {}

/** The text of the job's answer. @param {string} path @param {string} [body] */
async function ask(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method: body === undefined ? "GET" : "POST",
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(15000),
    body,
  });
  if (response.status === 401) throw new Unauthorized("the token is wrong");
  if (!response.ok) throw new Error((await response.json()).errorMessage);
  return response.text();
}
