// The allocator's segments at one scale, largest first, and one of them enlarged.
function segmentChart(section) {
  const FREE = -1, GAP = 3, LEAST = 3, KEY_LENGTH = 15;
  const map = section.querySelector(".map");
  const [canvas, enlarged] = section.querySelectorAll("canvas");
  const [key, segmentKey] = section.querySelectorAll(".key");
  let view, segments, chosen, rowHeight;
  const tint = (label) => (label === FREE ? "free" : tintOf(view.title, view.labels[label][0]));

  function surface(node, height) {
    const ratio = devicePixelRatio;
    Object.assign(node, { width: map.clientWidth * ratio, height: height * ratio });
    node.style.height = `${height}px`;
    const context = node.getContext("2d");
    context.scale(ratio, ratio);
    return context;
  }

  function paint(context, segment, x, y, width, height) {
    context.fillStyle = colour("free");
    context.fillRect(x, y, width, height);
    let offset = 0;
    for (const [size, label] of segment.spans) {
      // However small, a block pins its segment, so it gets a pixel.
      const from = Math.min(Math.round((offset / segment.size) * width), width - 1);
      offset += size;
      if (label === FREE) continue;
      context.fillStyle = colour(tint(label));
      context.fillRect(x + from, y, clamp(Math.round((offset / segment.size) * width) - from, 1, width - from), height);
    }
    context.fillStyle = colour("ink");
    if (segment.pool) context.fillRect(x, y + height - 3, width, 3);
  }

  function draw() {
    const full = map.clientWidth;
    const rows = clamp(Math.ceil(Math.sqrt(segments.length) / 2), 3, 24);
    const scale = full / Math.max(segments[0].size, sum(segments.map((segment) => segment.size)) / rows, 1);
    let x = 0, row = 0;
    for (const segment of segments) {
      const width = clamp(Math.floor(segment.size * scale) - GAP, LEAST, full);
      if (x + width > full) [x, row] = [0, row + 1];
      Object.assign(segment, { x, row, width });
      x += width + (width < 12 ? 1 : GAP);
    }
    rowHeight = clamp(Math.floor(420 / (row + 1)), 10, 28);
    const context = surface(canvas, (row + 1) * rowHeight - GAP);
    for (const segment of segments) paint(context, segment, segment.x, segment.row * rowHeight, segment.width, rowHeight - GAP);
    choose(chosen);
  }

  function entries(sizes, named = () => true) {
    const all = sizes.filter(([, size]) => size).sort((a, b) => b[1] - a[1]);
    const ordered = all.filter(([label]) => named(label)).slice(0, KEY_LENGTH);
    const rest = all.filter((entry) => !ordered.includes(entry));
    const shown = ordered.map(([label, size]) => keyEntry(tint(label), label === FREE ? "free" : view.labels[label][0], size));
    return rest.length ? [...shown, keyEntry("rest", "others", sum(rest.map(([, size]) => size)))] : shown;
  }

  function choose(index) {
    chosen = clamp(index, 0, segments.length - 1);
    const segment = segments[chosen];
    const box = { left: segment.x, top: segment.row * rowHeight, width: segment.width, height: rowHeight - GAP };
    for (const [side, pixels] of Object.entries(box)) map.querySelector(".chosen").style[side] = `${pixels}px`;
    const pool = segment.pool ? `, in private pool ${segment.pool}` : "";
    const free = segment.largest ? `largest free block ${bytes(segment.largest)}` : "full";
    section.querySelector(".readout").value = `Segment ${count(chosen + 1)} of ${count(segments.length)}: ${bytes(segment.size)}, ${free}${pool}`;
    paint(surface(enlarged, 28), segment, 0, 0, map.clientWidth, 28);
    const sizes = new Map();
    for (const [size, label] of segment.spans) sizes.set(label, (sizes.get(label) ?? 0) + size);
    segmentKey.replaceChildren(...entries([...sizes]));
  }

  function chooseAt(row, x) {
    const index = segments.findLastIndex((segment) => segment.row === row && segment.x <= x);
    if (index >= 0) choose(index);
  }

  const climb = (rows) => () => chooseAt(segments[chosen].row + rows, segments[chosen].x + segments[chosen].width / 2);
  onKeys(map, {
    ArrowLeft: () => choose(chosen - 1),
    ArrowRight: () => choose(chosen + 1),
    ArrowUp: climb(-1),
    ArrowDown: climb(1),
    Home: () => choose(0),
    End: () => choose(Infinity),
  });
  canvas.addEventListener("click", (event) => chooseAt(Math.floor(event.offsetY / rowHeight), event.offsetX));
  onRepaint(map, draw);

  return (next) => {
    view = next;
    segments = view.segments.map(([size, pool, largest, flat]) => {
      const spans = Array.from({ length: flat.length / 2 }, (_, i) => flat.slice(2 * i, 2 * i + 2));
      const free = sum(spans.map(([length, label]) => (label === FREE ? length : 0)));
      return { size, pool, largest, spans, pinned: free < size ? free : 0 };
    });
    const figures = {
      segments: count(view.count),
      reserved: bytes(view.size),
      "in use": bytes(view.used),
      "free, in segments still in use": bytes(view.pinned),
      "largest free block": bytes(view.largest),
    };
    section.querySelector("dl").replaceChildren(
      ...Object.entries(figures).map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value))),
    );
    const totals = [...view.labels.map(([, size], label) => [label, size]), [FREE, view.size - view.used]];
    key.replaceChildren(...entries(totals, (label) => tint(label) !== "rest"));
    if (segments.some((segment) => segment.pool)) key.append(element("li", "", element("i", "swatch pool"), "CUDA graph or MemPool"));
    section.querySelector(".remark").textContent = view.count > segments.length ? `The map shows the ${count(segments.length)} largest segments.` : "";
    // Start at the segment that strands the most.
    chosen = segments.reduce((best, segment, index) => (segment.pinned > segments[best].pinned ? index : best), 0);
    draw();
  };
}
