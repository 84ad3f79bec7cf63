// Filters a long list of findings, and keeps it short enough that the charts stay within reach.
function findingsFilter(toolbar) {
  const FIRST = 20;
  const cards = [...document.querySelectorAll(".lg-card:not(.lg-peak)")];
  const [input, output, unfold] = toolbar.children;
  const rest = document.getElementById("rest");
  let texts, whole = false;

  function apply() {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) texts ??= cards.map((card) => card.textContent.toLowerCase());
    let matches = 0;
    cards.forEach((card, index) => {
      card.hidden = !words.every((word) => texts[index].includes(word)) || (++matches > FIRST && !whole);
    });
    output.value = `${words.length ? `${count(matches)} of ` : ""}${count(cards.length)} findings`;
    rest.hidden = whole || matches <= FIRST;
    rest.textContent = `Show ${count(matches - FIRST)} more`;
  }

  input.addEventListener("input", apply);
  rest.addEventListener("click", () => {
    whole = true;
    apply();
    cards.filter((card) => !card.hidden)[FIRST].firstElementChild.focus();
  });
  unfold.addEventListener("click", () => {
    const open = unfold.classList.toggle("pressed");
    for (const card of cards) card.open = open;
    unfold.textContent = open ? "Fold all" : "Unfold all";
  });
  toolbar.hidden = false;
  apply();
}
