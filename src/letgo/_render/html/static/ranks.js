// One bar for each rank's device, and the fullest as a table.
function rankChart(section) {
  const FULLEST = 5;
  const plot = zoomablePlot(section);

  return (view) => {
    const bars = view.bars.map(([rank, device, allocated, reserved, failing]) => ({ rank, device, allocated, reserved, failing }));
    const fullest = [...bars].sort((a, b) => b.allocated - a.allocated);
    const median = (fullest[(bars.length - 1) >> 1].allocated + fullest[bars.length >> 1].allocated) / 2;
    const name = (bar) => `rank ${bar.rank}, ${bar.device}`;
    const excess = (bar) => `${bar.allocated > median ? "+" : ""}${bytes(bar.allocated - median)}`;
    const layers = [
      ["free", "reserved", (bar) => bar.reserved],
      ["c0", "allocated", (bar) => (bar.failing ? null : bar.allocated)],
      ["blamed0", "allocated, on a rank with an error", (bar) => (bar.failing ? bar.allocated : null)],
    ].filter(([, , value]) => bars.some((bar) => value(bar) !== null));

    // Gaps between bars narrower than a few pixels would only shimmer.
    const apart = uPlot.paths.bars({ size: [0.75, 72] });
    const touching = uPlot.paths.bars({ size: [1, Infinity, 1] });
    // One failing rank among thousands must not vanish between two pixels.
    const wide = uPlot.paths.bars({ size: [0.75, 72, 3] });
    const paths = (crowded) => (chart, series, first, last) => (last - first > chart.width / 6 ? crowded : apart)(chart, series, first, last);
    plot.show({
      data: [bars.map((_, index) => index), ...layers.map(([, , value]) => bars.map(value))],
      unit: "rank",
      height: 240,
      whole: true,
      margin: Math.max(0.6, bars.length / 200),
      start: bars.indexOf(fullest[0]),
      tick: (index) => bars[index]?.rank ?? "",
      series: layers.map(([tint]) => ({ fill: () => colour(tint), paths: paths(tint === "blamed0" ? wide : touching) })),
      onPoint(index) {
        const bar = bars[index];
        section.querySelector(".readout").value = `${name(bar)}: ${bytes(bar.allocated)} allocated, ${bytes(bar.reserved)} reserved`;
      },
    });
    section.querySelector(".key").replaceChildren(...layers.map(([tint, label]) => keyEntry(tint, label)));
    section.querySelector("tbody").replaceChildren(
      ...fullest.slice(0, FULLEST).map((bar) => {
        const cells = [bytes(bar.allocated), excess(bar), bytes(bar.reserved)].map((text) => element("td", "size", text));
        return element("tr", "", element("td", "", name(bar), bar.failing ? element("span", "flag", "error") : ""), ...cells);
      }),
    );
    const which = view.of > bars.length ? `the ${count(bars.length)} fullest of ${count(view.of)}` : count(bars.length);
    section.querySelector(".remark").textContent = `The median of ${which} devices is ${bytes(median)} allocated.`;
  };
}
