// The list of sandboxes. Only the rows in view exist, so its length does not slow the page.

import { element, keyedList, movedIndex } from "./dom.js";
import { COLUMNS, createRow } from "./row.js";

// As in overview.css.
const ROW_HEIGHT = 52;
const SPARE_ROWS = 4;

const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
const newestFirst = (a, b) => compare(b.state.created_at, a.state.created_at);

// `open` gets the id of the sandbox that the user opens.
export function grid(node, open) {
  const [heading, body] = node.children;
  let [rows, chosenId] = [[], null];
  let order = { column: COLUMNS[1], direction: 1 };

  const showRows = keyedList(
    body,
    ({ id }) => id,
    (sandbox) => {
      const row = createRow(sandbox);
      // A drag that selects text is no click.
      row.node.onclick = () => getSelection().isCollapsed && open((chosenId = sandbox.id));
      let drawnFrom = null;
      function update({ sandbox, index }) {
        row.node.ariaRowIndex = index + 2;
        row.node.ariaSelected = sandbox.id === chosenId;
        // Scrolling draws only the rows that it brings into view.
        if (drawnFrom !== rows) row.update(sandbox);
        drawnFrom = rows;
      }
      return { node: row.node, update };
    },
  );

  function render() {
    const first = Math.max(0, Math.floor(node.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const end = first + Math.ceil(node.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const inView = rows.slice(first, end);
    body.style.height = `${rows.length * ROW_HEIGHT}px`;
    body.style.paddingTop = `${Math.min(first, rows.length) * ROW_HEIGHT}px`;
    showRows(inView.map((sandbox, at) => ({ id: sandbox.id, sandbox, index: first + at })));
    node.ariaRowCount = rows.length + 1;
    const isInView = inView.some(({ id }) => id === chosenId);
    node.setAttribute("aria-activedescendant", isInView ? `row-${chosenId}` : "");
  }

  function show(sandboxes) {
    const { column, direction } = order;
    const byColumn = (a, b) => direction * compare(column.by(a), column.by(b));
    rows = sandboxes.toSorted((a, b) => byColumn(a, b) || newestFirst(a, b));
    const isAscending = direction === (column.negated ? -1 : 1);
    COLUMNS.forEach((each, index) => {
      const sort = isAscending ? "ascending" : "descending";
      heading.children[index].ariaSort = each === column ? sort : null;
    });
    render();
  }

  for (const column of COLUMNS) {
    const button = element("button", "", column.title);
    button.onclick = () => {
      order = { column, direction: order.column === column ? -order.direction : 1 };
      show(rows);
    };
    heading.append(Object.assign(element("div", "", button), { role: "columnheader" }));
  }

  function choose(index) {
    chosenId = rows[index].id;
    const lowest = (index + 1) * ROW_HEIGHT + heading.offsetHeight - node.clientHeight;
    node.scrollTop = Math.min(index * ROW_HEIGHT, Math.max(node.scrollTop, lowest));
    render();
  }

  const chosenIndex = () => rows.findIndex(({ id }) => id === chosenId);
  node.addEventListener("keydown", (event) => {
    if (event.target !== node) return;
    const pageSize = Math.floor(node.clientHeight / ROW_HEIGHT) - 1;
    const target = movedIndex(event, chosenIndex(), rows.length, pageSize);
    if (target !== undefined) {
      event.preventDefault();
      choose(target);
    } else if (event.key === "Enter" && chosenIndex() >= 0) {
      open(chosenId);
    }
  });
  node.addEventListener("scroll", render);
  new ResizeObserver(render).observe(node);

  function focus() {
    node.focus();
    if (rows.length > 0) choose(Math.max(0, chosenIndex()));
  }
  return { show, focus };
}
