// Filters and searches the questions that explorer.py wrote. Text is only ever set as text.
(() => {
  const data = JSON.parse(document.getElementById("questions").textContent);
  const { columns } = data;
  const root = document.getElementById("explorer");
  const PAGE = 5;

  function add(parent, tag, text = "", className = "") {
    const node = Object.assign(document.createElement(tag), { textContent: text, className });
    return parent.appendChild(node);
  }

  const form = add(root, "form");
  const status = add(root, "p", "", "quiet");
  const list = add(root, "div");
  const more = add(root, "button", "Show more");
  status.role = "status";

  function field(label, tag) {
    return Object.assign(add(add(form, "label", label), tag), { ariaLabel: label });
  }

  /** Adds a menu of [label, test] and returns a function that gives the chosen test. */
  function menu(label, everything, choices) {
    if (!choices.length) return () => () => true;
    const all = [[everything, () => true], ...choices];
    const select = field(label, "select");
    for (const [text] of all) add(select, "option", text);
    return () => all[select.selectedIndex][1];
  }

  const search = Object.assign(field("Search", "input"), { type: "search" });
  const categories = data.categories.map((name, n) => [name, (i) => columns.category[i] === n]);
  const changes = data.changes.flatMap(({ cause, values }) => [
    [`Fixed by ${cause}`, (i) => values[i] > 0],
    [`Broken by ${cause}`, (i) => values[i] < 0],
  ]);
  const scores = columns.shortcut ? [25, 50, 75, 90] : [];
  const menus = [
    menu("Category", "All", categories),
    menu("What changed", "Anything", changes),
    menu("Shortcut score", "Any", scores.map((n) => [`${n}% or more`, (i) => columns.shortcut[i] >= n])),
  ];

  function show(i) {
    const card = add(list, "article", "", "question");
    const about = [`id ${columns.id[i]}`, data.categories[columns.category[i]]];
    if (columns.shortcut) about.push(`shortcut score ${columns.shortcut[i]}%`);
    add(card, "p", about.filter(Boolean).join(" · "), "quiet");
    const { picture, text } = data.previews[columns.preview[i]] ?? {};
    if (picture) Object.assign(add(card, "img"), { src: picture, alt: "The question's frames or picture" });
    if (text) add(card, "p", text, "quiet");
    add(add(card, "p"), "b", columns.question[i]);
    const options = add(card, "ol");
    const letter = (n) => String.fromCharCode(65 + n);
    columns.options[i].forEach((option, n) => {
      add(options, "li", `${letter(n)}. ${option}`, n === columns.answer[i] ? "correct" : "");
    });
    for (const { label, letters } of data.answers) {
      const isRight = letters[i].split(" ").every((own) => own === letter(columns.answer[i]));
      const said = `${label}: ${letters[i] || "no option"} ${isRight ? "✓" : "✗"}`;
      add(card, "span", said, isRight ? "answer good" : "answer");
    }
  }

  let texts;
  let matches;

  function showMore() {
    matches.slice(list.childElementCount, list.childElementCount + PAGE).forEach(show);
    more.hidden = list.childElementCount >= matches.length;
  }

  function update() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) {
      texts ??= columns.id.map((id, i) => [id, columns.question[i], ...columns.options[i]].join(" ").toLowerCase());
    }
    const tests = [...menus.map((chosen) => chosen()), (i) => words.every((word) => texts[i].includes(word))];
    matches = [...columns.id.keys()].filter((i) => tests.every((test) => test(i)));
    const count = (n) => n.toLocaleString("en");
    const sample = columns.id.length < data.total ? `, in a random sample of the ${count(data.total)}` : "";
    status.textContent = `${count(matches.length)} of ${count(columns.id.length)} questions match${sample}.`;
    list.replaceChildren();
    showMore();
  }

  form.addEventListener("input", update);
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", showMore);
  update();
})();
