// Lets a cell use `import`, which the inspector's scripts cannot, by rewriting it as calls.
"use strict";
const Module = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");

const HOOK = "globalThis[Symbol.for('stockade.imports')]";
let acorn;

const cellFile = () => path.resolve("[cell].js");

globalThis[Symbol.for("stockade.imports")] = {
  // Code compiled as a file of the working directory resolves names from there.
  load(specifier, options) {
    const cell = new Module(cellFile());
    cell._compile("module.exports = (specifier, options) => import(specifier, options)", cellFile());
    return cell.exports(specifier, options);
  },
  async named(specifier, attributes, names) {
    const loaded = await this.load(specifier, { with: attributes, assert: attributes });
    const missing = names.find((name) => !(name in loaded));
    if (missing) throw new SyntaxError(`The module '${specifier}' has no export named '${missing}'`);
    return loaded;
  },
  get meta() {
    return { url: pathToFileURL(cellFile()).href, filename: cellFile(), dirname: process.cwd() };
  },
};

// Node.js carries this parser for its own REPL.
function parse(code) {
  if (!acorn) {
    const source = process.binding("natives")["internal/deps/acorn/acorn/dist/acorn"];
    new Function("exports", "module", source)((acorn = {}), {});
  }
  const allowed = { allowImportExportEverywhere: true, allowAwaitOutsideFunction: true };
  return acorn.parse(code, { ecmaVersion: "latest", ...allowed });
}

const nameOf = (node) => node.name ?? node.value;

function declaration({ source, specifiers, attributes = [] }) {
  const whole = specifiers.find((each) => each.type === "ImportNamespaceSpecifier");
  const parts = specifiers.filter((each) => each !== whole);
  const names = parts.map((each) => (each.imported ? nameOf(each.imported) : "default"));
  const given = Object.fromEntries(attributes.map(({ key, value }) => [nameOf(key), value.value]));
  const load = `await ${HOOK}.named(...${JSON.stringify([source.value, given, names])})`;
  const bindings = parts.map((each, at) => `${JSON.stringify(names[at])}: ${each.local.name}`);
  return `${whole ? `const ${whole.local.name} = ${load};` : ""}const {${bindings}} = ${load};`;
}

function* nodesOf(node) {
  yield node;
  for (const child of Object.values(node).flat()) if (typeof child?.type === "string") yield* nodesOf(child);
}

// Imports move to the front, as in a module. Every line keeps its number.
exports.rewrite = (code) => {
  if (!/\b(import|export)\b/.test(code)) return code;
  let program;
  try {
    program = parse(code);
  } catch (error) {
    if (/^\s*import\s/m.test(code)) throw error;
    return code; // The engine may know syntax that the parser does not.
  }
  const edits = [];
  let first = "";
  for (const node of nodesOf(program)) {
    if (node.type === "ImportExpression") edits.push([node.start, node.start + "import".length, `${HOOK}.load`]);
    else if (node.meta?.name === "import") edits.push([node.start, node.end, `${HOOK}.meta`]);
    else if (node.type.startsWith("Export") && node.declaration) edits.push([node.start, node.declaration.start, ";"]);
    else if (node.type === "ImportDeclaration" && program.body.includes(node)) {
      first += declaration(node);
      edits.push([node.start, node.end, ";"]);
    }
  }
  for (const [start, end, text] of edits.sort((a, b) => b[0] - a[0])) {
    code = code.slice(0, start) + text + code.slice(start, end).replace(/[^\n]/g, "") + code.slice(end);
  }
  return first + code;
};
