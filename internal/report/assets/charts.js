"use strict";
// Draws each figure from the JSON inside it. Text reaches the page only as text nodes.

const LEFT = 72;

function add(parent, tag, attributes = {}, text = "") {
  const svg = tag === "svg" || parent instanceof SVGElement;
  const node = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

const colour = (item, index) => `var(--c${((item.colour || index + 1) - 1) % 11 + 1})`;
const digits = (v) => Number(v.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 6 });

function scaled(v, names) {
  let i = 0;
  for (; v >= 1000 && i < names.length - 1; i++) v /= 1000;
  return `${digits(v)} ${names[i]}`;
}

function show(v, unit) {
  if (unit === "ratio") return `${digits(Math.round(v * 1000) / 10)}%`;
  if (unit === "rate") return scaled(v, ["B/s", "KB/s", "MB/s", "GB/s", "TB/s"]);
  if (unit === "seconds") return v ? scaled(v * 1e9, ["ns", "µs", "ms", "s"]) : "0 s";
  return digits(v);
}

// The smallest of 1, 2, 5, 10... that is at least v.
function round(v) {
  const power = 10 ** Math.floor(Math.log10(v || 1));
  return power * [1, 2, 5, 10].find((m) => m * power >= v * 0.999999);
}

function elapsed(t, step) {
  const parts = [[86400, "d"], [3600, "h"], [60, "m"]].flatMap(([size, name]) => {
    const n = Math.floor(t / size);
    t -= n * size;
    return n ? [n + name] : [];
  });
  const seconds = Number(t.toFixed(step < 1 ? Math.ceil(-Math.log10(step)) : 0));
  if (seconds || !parts.length) parts.push(seconds + "s");
  return parts.join(" ");
}

function legend(figure, title, series) {
  const row = add(figure, "div", { class: "legend" });
  add(row, "b", {}, title);
  const values = series.map((s, i) => {
    const item = add(row, "span");
    add(item, "i", { style: `background:${colour(s, i)}` });
    item.append(s.name);
    return add(item, "b");
  });
  return { values, note: add(row, "span") };
}

function gridline(svg, y, width, label) {
  add(svg, "line", { x1: LEFT, x2: width, y1: y, y2: y });
  add(svg, "text", { x: LEFT - 6, y: y + 4, "text-anchor": "end" }, label);
}

function timeline(figure, { start, edges, lanes }) {
  const whole = [edges[0], edges.at(-1)];
  let [from, to] = whole, width = 0, dragFrom = null;
  const x = (t) => LEFT + Math.min(Math.max((t - from) / (to - from), 0), 1) * (width - LEFT);
  const time = (event) => from + (event.clientX - figure.getBoundingClientRect().left - LEFT) / (width - LEFT) * (to - from);

  const strips = lanes.map((lane) => {
    const series = lane.series ?? [], height = series.length ? 96 : 24;
    return { ...lane, series, height, ...legend(figure, lane.title, series), svg: add(figure, "svg", { height }) };
  });
  const axis = add(figure, "svg", { height: 20 });
  const caption = add(figure, "figcaption");
  const help = "Drag to zoom. Double-click to see everything.";

  function drawSeries({ svg, series, stacked, unit, height }, visible) {
    const floor = new Array(edges.length).fill(0);
    const bands = series.map((s) => visible.filter((i) => s.values[i] != null).map((i) => {
      const low = floor[i], high = low + s.values[i];
      if (stacked) floor[i] = high;
      return { i, low, high };
    }));
    const peak = bands.flat().reduce((most, b) => Math.max(most, b.high), 0);
    const top = unit === "ratio" && peak <= 1.05 ? 1 : round(peak);
    const y = (v) => height - 6 - Math.min(v / top, 1) * (height - 14);
    for (const v of [0, top / 2, top]) gridline(svg, y(v), width, show(v, unit));
    bands.forEach((band, n) => {
      const d = band.map(({ i, low, high }, k) => {
        const left = x(edges[i]), right = x(edges[i + 1]);
        if (stacked) return high > low ? `M${left},${y(low)}V${y(high)}H${right}V${y(low)}Z` : "";
        return `${band[k - 1]?.i === i - 1 ? "L" : "M"}${left},${y(high)}H${right}`;
      }).join("");
      const paint = colour(series[n], n);
      add(svg, "path", { d, style: stacked ? `fill:${paint}` : `fill:none;stroke:${paint};stroke-width:1.5` });
    });
  }

  function draw() {
    width = figure.clientWidth || 1000;
    const visible = [...edges.keys()].filter((i) => edges[i] < to && edges[i + 1] > from);
    for (const strip of strips) {
      strip.svg.replaceChildren();
      for (const span of (strip.spans ?? []).filter((s) => s.from <= to && s.to >= from)) {
        add(strip.svg, "rect", {
          x: x(span.from), width: Math.max(x(span.to) - x(span.from), 1.5), y: 4, height: strip.height - 8,
          style: `fill:${colour(span, 0)};opacity:${strip.series.length ? 0.15 : 0.9}`,
        });
      }
      if (strip.series.length) drawSeries(strip, visible);
      strip.cursor = add(strip.svg, "rect", { height: strip.height, style: "fill:var(--dim);opacity:.35" });
    }
    axis.replaceChildren();
    const rough = (to - from) / (width / 110);
    const step = rough < 10 ? round(rough) : [15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200].find((s) => s >= rough) ?? 86400 * round(Math.max(rough / 86400, 1));
    for (let n = Math.ceil(from / step); x(n * step) < width - 25; n++) {
      add(axis, "text", { x: x(n * step), y: 14, "text-anchor": "middle" }, elapsed(n * step, step));
    }
    figure.dataset.from = from;
    figure.dataset.to = to;
    caption.textContent = help;
  }

  function point(t) {
    const i = edges.findLastIndex((edge) => edge <= t), other = x(dragFrom ?? t), near = 2 * (to - from) / width;
    for (const { cursor, series, values, note, spans, unit } of strips) {
      cursor.setAttribute("x", Math.min(x(t), other));
      cursor.setAttribute("width", Math.max(Math.abs(x(t) - other), 1));
      series.forEach((s, n) => (values[n].textContent = s.values[i] == null ? "" : ` ${show(s.values[i], unit)}`));
      note.textContent = spans?.find((s) => s.from - near <= t && t <= s.to + near)?.label ?? "";
    }
    const clock = start ? ` (${new Date(Date.parse(start) + t * 1000).toLocaleString()})` : "";
    caption.textContent = `${elapsed(Math.max(t, 0), (to - from) / 100)}${clock}. ${help}`;
  }

  figure.onpointerdown = (event) => (dragFrom = time(event));
  figure.onpointermove = (event) => point(time(event));
  addEventListener("pointerup", (event) => {
    if (dragFrom === null) return;
    const [a, b] = [dragFrom, time(event)].sort((p, q) => p - q);
    dragFrom = null;
    if (x(b) - x(a) < 5 || b - a < 1e-4) return;
    [from, to] = [Math.max(a, from), Math.min(b, to)];
    draw();
  });
  figure.ondblclick = () => {
    [from, to] = whole;
    draw();
  };
  return draw;
}

function curves(figure, { title, unit, log, points, series }) {
  legend(figure, title, series);
  const height = 230, svg = add(figure, "svg", { height });
  const usable = (v) => v != null && (!log || v > 0);
  const all = series.flatMap((s) => s.values).filter(usable), scale = log ? Math.log10 : (v) => v;
  const low = log ? Math.floor(scale(Math.min(...all))) : 0;
  const high = log ? Math.max(Math.ceil(scale(Math.max(...all))), low + 1) : round(Math.max(0, ...all));
  const y = (v) => height - 26 - (v - low) / (high - low) * (height - 36);
  return () => {
    svg.replaceChildren();
    if (!all.length) return;
    const width = figure.clientWidth || 1000;
    const x = (i) => LEFT + (i + 0.5) / points.length * (width - LEFT);
    for (let v = low; v <= high * 1.000001 + (log ? 0.001 : 0); v += log ? 1 : high / 4) gridline(svg, y(v), width, show(log ? 10 ** v : v, unit));
    points.forEach((label, i) => add(svg, "text", { x: x(i), y: height - 6, "text-anchor": "middle" }, label));
    series.forEach((s, n) => {
      const dots = s.values.flatMap((v, i) => (usable(v) ? [{ v, i, cx: x(i), cy: y(scale(v)) }] : []));
      add(svg, "polyline", { points: dots.map((d) => `${d.cx},${d.cy}`).join(" "), style: `fill:none;stroke:${colour(s, n)};stroke-width:2` });
      for (const { v, i, cx, cy } of dots) {
        add(add(svg, "circle", { cx, cy, r: 3.5, style: `fill:${colour(s, n)}` }), "title", {}, `${s.name}, ${points[i]}: ${show(v, unit)}`);
      }
    });
  };
}

for (const figure of document.querySelectorAll("figure")) {
  const data = JSON.parse(figure.querySelector("script").textContent);
  const draw = (figure.className === "Timeline" ? timeline : curves)(figure, data);
  draw();
  addEventListener("resize", draw);
  figure.closest("details")?.addEventListener("toggle", draw);
}
