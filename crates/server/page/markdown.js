// The Markdown that models write, as DOM nodes. Text only ever becomes text nodes, so HTML in it stays text, and images
// are links: loading one would tell its host what the model wrote.

const FENCE = /^\s*(`{3,}|~{3,})[^`]*$/;
const HEADING = /^(#{1,6})\s+(.*)/;
const RULE = /^\s*([-*_])(\s*\1){2,}\s*$/;
const ITEM = /^(\s*)([-*+]|\d{1,9}[.)])\s+/;
const QUOTE = /^\s*> ?/;
const DIVIDER = /^[\s|:]*-[\s|:-]*$/;
const SPAN = /(`+)(.{1,2000}?)\1(?!`)|\*\*(\S.{0,2000}?)\*\*|\*([^\s*][^*\n]{0,2000})\*|!?\[([^\]\n]{1,500})\]\((https?:\/\/[^\s)]+)\)/g;
const MAX_DEPTH = 12;

export function element(tag, children = [], properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

export function markdown(text) {
  return blocks(text.split(/\r?\n/), 0);
}

function spans(text) {
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(SPAN)) {
    const [whole, , code, strong, emphasis, label, href] = match;
    nodes.push(text.slice(done, match.index));
    if (code) nodes.push(element("code", [code]));
    else if (strong) nodes.push(element("strong", spans(strong)));
    else if (emphasis) nodes.push(element("em", spans(emphasis)));
    else nodes.push(element("a", [label], { href, title: href, target: "_blank", rel: "noopener noreferrer" }));
    done = match.index + whole.length;
  }
  return [...nodes, text.slice(done)];
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [lines.join("\n")];
  const nodes = [];
  let at = 0;
  const takeWhile = (test) => {
    const start = at;
    while (at < lines.length && test(lines[at])) at++;
    return lines.slice(start, at);
  };
  const startsTable = () => lines[at].includes("|") && lines[at + 1]?.includes("|") && DIVIDER.test(lines[at + 1]);
  const startsBlock = (line) => [FENCE, HEADING, RULE, ITEM, QUOTE].some((start) => start.test(line)) || startsTable();

  while (at < lines.length) {
    const line = lines[at];
    let match;
    if (!line.trim()) {
      at++;
    } else if ((match = FENCE.exec(line))) {
      at++;
      const code = takeWhile((line) => !line.trim().startsWith(match[1]));
      nodes.push(element("pre", [element("code", [code.join("\n")])]));
      at++;
    } else if ((match = HEADING.exec(line))) {
      nodes.push(element(`h${match[1].length}`, spans(match[2])));
      at++;
    } else if (RULE.test(line)) {
      nodes.push(element("hr"));
      at++;
    } else if (QUOTE.test(line)) {
      const quoted = takeWhile((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
      nodes.push(element("blockquote", blocks(quoted, depth + 1)));
    } else if ((match = ITEM.exec(line))) {
      const [marker, indent, bullet] = match;
      const tag = /\d/.test(bullet) ? "OL" : "UL";
      if (nodes.at(-1)?.tagName !== tag) nodes.push(element(tag, [], { start: parseInt(bullet) || 1 }));
      at++;
      const inner = takeWhile((line) => !line.trim() || line.search(/\S/) > indent.length);
      const outdented = inner.map((line) => line.slice(Math.min(marker.length, Math.max(line.search(/\S/), 0))));
      nodes.at(-1).append(element("li", blocks([line.slice(marker.length), ...outdented], depth + 1)));
    } else if (startsTable()) {
      const [head, , ...rows] = takeWhile((line) => line.includes("|"));
      const cells = (line) => line.trim().replace(/^\||\|$/g, "").split("|");
      const row = (line, tag) => element("tr", cells(line).map((cell) => element(tag, spans(cell.trim()))));
      nodes.push(element("table", [row(head, "th"), ...rows.map((line) => row(line, "td"))]));
    } else {
      nodes.push(element("p", spans(takeWhile((line) => line.trim() && !startsBlock(line)).join("\n"))));
    }
  }
  return nodes;
}
