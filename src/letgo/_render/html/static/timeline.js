// Memory over time, as stacked bands.
function timelineChart(section) {
  const plot = zoomablePlot(section);
  const readout = section.querySelector(".readout");

  return (view) => {
    const { positions, unit } = view;
    // From the top down, as they are painted: each band covers the foot of the one above it.
    const bands = view.bands.map((band) => ({ ...band, tint: tintOf(view.title, band.label, band.role), shown: true })).reverse();
    let tops;

    function stacked() {
      let below = positions.map(() => 0);
      tops = [...bands].reverse().map((band) => (below = below.map((base, i) => base + (band.shown ? Math.max(band.values[i], 0) : 0)))).reverse();
      return [positions, ...tops];
    }

    for (const band of bands) {
      const box = Object.assign(element("input"), { type: "checkbox", checked: true });
      box.style.color = `var(--${band.tint})`;
      box.addEventListener("change", () => {
        band.shown = box.checked;
        plot.update(stacked());
      });
      const label = element("label", "", box, band.label, band.role === "blamed" ? element("span", "flag", "culprit") : "");
      band.cell = element("td", "size");
      band.row = element("tr", "", element("td", "name", label), band.cell, element("td", "size muted", bytes(band.peak)));
    }
    section.querySelector("tbody").replaceChildren(...bands.map((band) => band.row));
    section.querySelector(".remark").textContent =
      view.of > positions.length ? `${count(positions.length)} of ${count(view.of)} points: the highest and lowest of each stretch.` : "";

    const data = stacked();
    const peak = tops[0].indexOf(Math.max(...tops[0]));
    // Without a margin to extend into, the last step, where memory may have run out, would have no width.
    const margin = unit === "event" ? (positions.at(-1) - positions[0]) / 250 : 0;
    const paths = margin ? uPlot.paths.stepped({ align: 1, extend: true }) : uPlot.paths.linear();
    const lone = positions[0] === positions.at(-1);
    plot.show({
      data,
      unit,
      margin,
      height: 300,
      whole: unit !== "second",
      start: peak,
      series: bands.map((band) => ({ fill: () => colour(band.tint), paths: lone ? uPlot.paths.bars({ size: [0.6, 80] }) : paths })),
      onPoint(index, height) {
        const shown = bands.filter((band) => band.shown);
        const total = bytes(sum(shown.map((band) => band.values[index])));
        const note = shown.length < bands.length ? " shown" : index === peak ? ", the peak" : "";
        readout.value = `${unit} ${count(positions[index])}: ${total}${note}`;
        const pointed = tops.findLastIndex((top) => top[index] >= height);
        bands.forEach((band, i) => {
          band.cell.textContent = bytes(band.values[index]);
          band.row.classList.toggle("pointed", i === pointed);
        });
      },
    });
  };
}
