// The topology, from left to right, with the rate of each block.

/** @typedef {{name: string, kind: string, book: string, inputs: number[]}} Block */
/** @typedef {{taken?: number, given?: number}} Rates Records a second. */

const BOX = { width: 156, height: 66, across: 184, down: 84 };

/** @param {string} tag @param {Record<string, string | number>} attributes @param {(string | Node)[]} children */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** The column and the row of each block. A block is never above the first that feeds it. @param {Block[]} blocks */
function arrange(blocks) {
  const places = blocks.map(() => ({ column: 0, row: 0 }));
  for (const _ of blocks) {
    blocks.forEach((block, at) => {
      const after = Math.max(0, ...block.inputs.map((input) => places[input].column + 1));
      places[at].column = Math.min(after, blocks.length);
    });
  }
  const taken = new Set();
  for (const at of [...places.keys()].sort((a, b) => places[a].column - places[b].column)) {
    const [place, inputs] = [places[at], blocks[at].inputs.map((input) => places[input])];
    place.row = inputs.length ? Math.min(...inputs.map((input) => input.row)) : 0;
    while (taken.has(`${place.column} ${place.row}`)) place.row += 1;
    taken.add(`${place.column} ${place.row}`);
  }
  return places;
}

/** @param {Block} block */
function shortName(block) {
  const name = block.name.replace(/^(spout|step|state|sink|export) /, "").replace(/ at .*\//, " ").replaceAll('"', "").replace(/^the /, "");
  const plain = name.replace(/-[0-9a-f]{8}$/, "");
  return plain.length > 17 ? `${plain.slice(0, 16)}…` : plain;
}

/** @param {Block[]} blocks @param {Rates[]} rates */
function drawGraph(blocks, rates) {
  const corners = arrange(blocks).map((place) => ({ x: 2 + place.column * BOX.across, y: 2 + place.row * BOX.down }));
  const edges = blocks.flatMap((block, at) =>
    block.inputs.map((input) => {
      const [from, to, middle] = [corners[input], corners[at], BOX.height / 2];
      const [start, bend] = [to.x - BOX.across + BOX.width, to.x - (BOX.across - BOX.width) / 2];
      const d = `M${from.x + BOX.width} ${from.y + middle}H${start}C${bend} ${from.y + middle} ${bend} ${to.y + middle} ${to.x} ${to.y + middle}m-5 -4l5 4l-5 4`;
      return shape("path", { d, class: rates[input].given ? "flowing" : "" });
    }),
  );
  const compact = new Intl.NumberFormat("en-US", { notation: "compact" });
  const boxes = blocks.map((block, at) => {
    const known = [rates[at].taken, rates[at].given].filter((rate) => rate !== undefined);
    const rate = known.length ? `${known.map((it) => compact.format(it)).join(" → ")} /s` : "current rows";
    return shape(
      "g",
      { class: block.kind, transform: `translate(${corners[at].x} ${corners[at].y})` },
      shape("title", {}, block.name),
      shape("rect", { width: BOX.width, height: BOX.height, rx: 8 }),
      shape("text", { x: 10, y: 17, class: "kind" }, block.kind),
      shape("text", { x: 10, y: 36, class: "name" }, shortName(block)),
      shape("text", { x: 10, y: 54 }, rate),
    );
  });
  const graph = byId("graph");
  const width = Math.max(0, ...corners.map((corner) => corner.x)) + BOX.width + 2;
  const height = Math.max(0, ...corners.map((corner) => corner.y)) + BOX.height + 2;
  graph.setAttribute("viewBox", `0 0 ${width} ${height}`);
  // It shrinks a little before it scrolls.
  graph.style.width = `clamp(${width * 0.75}px, 100%, ${width}px)`;
  replace("graph", ...edges, ...boxes);
}
