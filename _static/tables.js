// A table that is wider than the page says so. While it scrolls, its verdict or speed-up stays in sight,
// and so do the names of its rows if there is room. On a phone, a table of sentences is stacked instead.
document.addEventListener("DOMContentLoaded", () => {
  const KEY_HEADINGS = [/^verdict/i, /^speed-up/i, /^(of the roof|roof_share)/, /^choice/]; // in order of preference
  const MOST_PINNED = 0.65; // of the width, so that the other columns have somewhere to pass
  const FIGURE = /^-?\d[\d,.]*(e[-+]\d+)?[%x]?$/;
  const FIGURES = /^[\d,.]+ (\/ [\d.]+|\([\d,.]+ to [\d,.]+\))$/; // a pair, or a median and its spread
  const LONG_NAME = 24; // characters
  const SENTENCE = 45;

  function keyOf(headings) {
    return KEY_HEADINGS.map((name) => headings.findLast((cell) => name.test(cell.textContent))).find(Boolean);
  }

  function classify(table) {
    const [headings, ...rows] = [...table.rows].map((row) => [...row.cells]);
    let hasFigures = false;
    for (const heading of headings) {
      const cells = rows.map((row) => row[heading.cellIndex]);
      const texts = cells.map((cell) => cell.textContent).filter(Boolean);
      if (texts.length && texts.every((text) => FIGURE.test(text))) {
        hasFigures = true;
        for (const cell of [heading, ...cells]) cell.classList.replace("text-left", "text-right");
      }
      for (const cell of cells) {
        cell.dataset.heading = heading.textContent;
        cell.classList.toggle("figures", FIGURES.test(cell.textContent));
        cell.classList.toggle("long", cell.textContent.length > LONG_NAME && cell.textContent.includes(" "));
      }
    }
    const hasSentences = rows.flat().some((cell) => cell.textContent.length > SENTENCE);
    table.classList.toggle("sentences", headings.length > 2 && hasSentences && !hasFigures && !keyOf(headings));
  }

  function fit(frame, table, hint) {
    const isWide = table.offsetWidth > frame.clientWidth + 1;
    hint.hidden = !isWide;
    const headings = [...table.rows[0].cells];
    const key = keyOf(headings);
    const names = headings[0];
    const namesFit = names !== key && names.offsetWidth + (key?.offsetWidth ?? 0) < MOST_PINNED * frame.clientWidth;
    for (const cell of table.querySelectorAll("th, td")) {
      cell.classList.toggle("pinned-key", isWide && cell.cellIndex === key?.cellIndex);
      cell.classList.toggle("pinned-name", isWide && namesFit && cell.cellIndex === 0);
    }
    table.style.setProperty("--names-width", `${namesFit ? names.offsetWidth : 0}px`);
  }

  for (const table of document.querySelectorAll(".pst-scrollable-table-container > table")) {
    classify(table);
    const frame = table.parentElement;
    const hint = Object.assign(document.createElement("div"), { className: "scroll-hint", hidden: true });
    hint.textContent = "Scroll sideways for more ↔";
    frame.before(hint);
    fit(frame, table, hint);
    const observer = new ResizeObserver(() => requestAnimationFrame(() => fit(frame, table, hint)));
    observer.observe(frame);
    observer.observe(table);
  }
});
