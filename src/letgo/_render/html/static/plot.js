// A uPlot chart of bytes, with a cursor and a zoom that also work from the keyboard.
function zoomablePlot(section) {
  const host = section.querySelector(".plot");
  const font = `12px ${getComputedStyle(root).fontFamily}`;
  const powersOfTwo = Array.from({ length: 70 }, (_, power) => 2 ** power);
  const wholeSteps = Array.from({ length: 18 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();
  const axis = { font, stroke: () => colour("muted"), ticks: { show: false } };
  let plot, spec, index, low, high;
  // uPlot also reports its cursor after a zoom, at a pixel that now means another point.
  let byMouse = false;

  function point(next) {
    const xs = plot.data[0];
    index = clamp(next, 0, xs.length - 1);
    const { min, max } = plot.scales.x;
    if (xs[index] < min || xs[index] > max) frame(xs[index], max - min);
    plot.setCursor({ left: plot.valToPos(xs[index], "x"), top: 0 }, false);
    spec.onPoint(index);
  }

  function frame(centre, span) {
    byMouse = false;
    span = clamp(span, (high - low) / Math.max(plot.data[0].length / 2, 1), high - low);
    const min = clamp(centre - span / 2, low, high - span);
    plot.batch(() => plot.setScale("x", { min, max: min + span }));
  }

  function zoom(factor) {
    const { min, max } = plot.scales.x;
    const x = plot.data[0][index];
    const visible = x >= min && x <= max;
    frame(visible ? x : (min + max) / 2, (max - min) * factor);
    if (visible) point(index);
  }

  function stride(event) {
    const [first, last] = plot.series[0].idxs;
    return event.shiftKey ? Math.max(Math.round((last - first) / 10), 1) : 1;
  }

  const actions = {
    ArrowLeft: (event) => point(index - stride(event)),
    ArrowRight: (event) => point(index + stride(event)),
    Home: () => point(0),
    End: () => point(Infinity),
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    0: () => zoom(Infinity),
  };
  onKeys(host, actions);
  for (const button of section.querySelectorAll("[data-key]")) button.addEventListener("click", actions[button.dataset.key]);
  host.addEventListener("mousemove", () => (byMouse = true), { capture: true });
  host.addEventListener("dblclick", actions[0]);
  onRepaint(host, () => {
    plot.batch(() => plot.setSize({ width: host.clientWidth, height: spec.height }));
    plot.redraw();
  });

  function show(next) {
    plot?.destroy();
    spec = next;
    const xs = spec.data[0];
    const margin = spec.margin || (xs[0] === xs.at(-1) ? 1 : 0);
    [low, high, index] = [xs[0] - margin, xs.at(-1) + margin, spec.start];
    const options = {
      width: host.clientWidth,
      height: spec.height,
      padding: [10, 24, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, bind: { dblclick: () => null } },
      scales: {
        x: { time: false, min: low, max: high, range: (_, min, max) => (min < max ? [min, max] : [low, high]) },
        y: { range: (_, min, max) => [0, Math.max(max ?? 0, 1) * 1.04] },
      },
      axes: [
        {
          ...axis,
          ...(spec.whole && { incrs: wholeSteps }),
          size: 26,
          space: 80,
          label: spec.unit,
          labelFont: font,
          labelSize: 18,
          grid: { show: false },
          values: (_, ticks) => ticks.map(spec.tick ?? count),
        },
        {
          ...axis,
          size: 72,
          space: 36,
          incrs: powersOfTwo,
          grid: { stroke: () => colour("rule"), width: 1 },
          values: (_, ticks) => ticks.map((tick) => bytes(tick).replace(/\.0+ /, " ")),
        },
      ],
      series: [{}, ...spec.series.map((series) => ({ width: 0, points: { show: false }, ...series }))],
      hooks: {
        setCursor: [({ cursor }) => {
          if (byMouse && cursor.idx != null && cursor.left >= 0) spec.onPoint((index = cursor.idx), plot.posToVal(cursor.top, "y"));
        }],
        setScale: [({ scales }) => Object.assign(host.dataset, { from: scales.x.min, to: scales.x.max })],
      },
    };
    plot = new uPlot(options, spec.data, host);
    spec.onPoint(index);
  }

  function update(data) {
    plot.setData(data, false);
    plot.redraw();
    spec.onPoint(index);
  }

  return { show, update };
}
