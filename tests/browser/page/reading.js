// What a reader of the page sees, as plain data for the tests.
import { LoadingState, getFieldDisplayName } from "@grafana/data";
import { VizPanel, sceneGraph } from "@grafana/scenes";

import { events } from "./panels";

// Layout rounds to whole pixels.
const SLACK = 1;
const all = (root, selector) => [...root.querySelectorAll(selector)];
const words = (element) => element.textContent.replace(/\s+/g, " ").trim();

// Every piece of text that takes room, with its element and its box.
function texts(root) {
  const found = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const range = document.createRange();
    range.selectNodeContents(node);
    const box = range.getBoundingClientRect();
    if (words(node) && box.width && node.parentElement.checkVisibility({ opacityProperty: true })) {
      found.push({ text: words(node), element: node.parentElement, box });
    }
  }
  return found;
}

// A table's rows may scroll up and down. Nothing else may be out of sight, a legend included.
function isCut({ element, box }, panel) {
  let mayScroll = false;
  for (let around = element; around !== panel.parentElement; around = around.parentElement) {
    const style = getComputedStyle(around);
    const edge = around.getBoundingClientRect();
    mayScroll ||= around.role === "grid";
    const isBound = around === panel || around.matches("[data-stat]");
    const right = edge.left + around.clientLeft + around.clientWidth;
    const across = box.left < edge.left - SLACK || box.right > right + SLACK;
    // A line's box is taller than its letters.
    const margin = parseFloat(getComputedStyle(element).fontSize) / 4;
    const down = box.top < edge.top - margin || box.bottom > edge.bottom + margin;
    if (style.display === "inline" || style.display === "contents") {
      continue;
    }
    // An ellipsis replaces letters as soon as the text is a hair too wide for the content box.
    const content =
      edge.right - parseFloat(style.paddingRight) - parseFloat(style.borderRightWidth);
    const isElided = style.textOverflow === "ellipsis" && box.right > content + 0.1;
    if ((isBound || style.overflowX !== "visible") && (across || isElided)) {
      return true;
    }
    if ((isBound || style.overflowY !== "visible") && down && !mayScroll) {
      return true;
    }
  }
  return false;
}

function overprinted(pieces) {
  const inner = ({ box }) => {
    const margin = box.height / 4;
    return [box.left + SLACK, box.right - SLACK, box.top + margin, box.bottom - margin];
  };
  const meet = ([l1, r1, t1, b1], [l2, r2, t2, b2]) => l1 < r2 && l2 < r1 && t1 < b2 && t2 < b1;
  return pieces.filter((a) => pieces.some((b) => a !== b && meet(inner(a), inner(b))));
}

// Axes are drawn on a canvas, so the boxes of their labels are noted as they are drawn.
const onCanvas = new WeakMap();
const canvas = CanvasRenderingContext2D.prototype;
const { fillText, clearRect } = canvas;
canvas.clearRect = function (...area) {
  onCanvas.set(this.canvas, []);
  clearRect.apply(this, area);
};
canvas.fillText = function (text, x, y) {
  const size = this.measureText(text);
  const [left, top] = [x - size.actualBoundingBoxLeft, y - size.actualBoundingBoxAscent];
  const [right, bottom] = [x + size.actualBoundingBoxRight, y + size.actualBoundingBoxDescent];
  onCanvas
    .get(this.canvas)
    ?.push({ text: `${text}`, box: new DOMRect(left, top, right - left, bottom - top) });
  fillText.call(this, text, x, y);
};

function cutTexts(element) {
  const pieces = texts(element);
  const labels = all(element, "canvas").flatMap((it) => onCanvas.get(it) ?? []);
  return [
    ...pieces.filter((piece) => isCut(piece, element)),
    ...overprinted(pieces.filter((piece) => piece.element.closest("[data-stat]"))),
    ...labels.filter(({ box }) => box.left < -SLACK),
    ...overprinted(labels),
  ].map(({ text }) => text);
}

function isGreen(element) {
  const [red, green, blue] = getComputedStyle(element)
    .color.match(/[\d.]+/g)
    .map(Number);
  return green > red + 30 && green > blue + 30;
}

function rows(element) {
  const headings = all(element, "[role=columnheader]").map(words);
  return all(element, "[role=row]:has([role=gridcell])").map((row) =>
    Object.fromEntries(all(row, "[role=gridcell]").map((cell, at) => [headings[at], words(cell)])),
  );
}

function lines(data) {
  const each = (frame) => {
    const { values } = frame.fields[1];
    const name = getFieldDisplayName(frame.fields[1], frame, data.series).replace(/\s+/g, " ");
    return [name.trim(), values];
  };
  return data.series.filter((frame) => frame.length).map(each);
}

const elementOf = (panel) => document.querySelector(`[data-viz-panel-key="${panel.state.key}"]`);
const isLoaded = ({ state }) => [LoadingState.Done, LoadingState.Error].includes(state.data?.state);

function panelReading(panel) {
  const element = elementOf(panel);
  const { data } = sceneGraph.getData(panel).state;
  const failure = panel.state._pluginLoadError;
  const crashes = all(element, "[role=alert]").map(words);
  const empty = element.querySelector("[data-empty]");
  return {
    title: panel.interpolate(panel.state.title),
    kind: panel.state.pluginId,
    errors: [failure ?? [], (data?.errors ?? []).map((it) => it.message), crashes].flat(),
    cut: [...new Set(cutTexts(element))],
    green: texts(element)
      .filter((it) => isGreen(it.element))
      .map((it) => it.text),
    empty: empty && words(empty),
    values: all(element, "[data-stat]").map((it) =>
      texts(it)
        .map(({ text }) => text)
        .join(" "),
    ),
    rows: rows(element),
    links: all(element, "a[href]").map((it) => [words(it), it.getAttribute("href")]),
    bottom: Math.round(element.getBoundingClientRect().bottom),
    lines: element.querySelector("canvas") ? lines(data) : [],
    marks: events(data?.annotations).map(({ title, time }) => [title, time / 1000]),
  };
}

export function read(scene) {
  const { variables } = scene.state.$variables.state;
  const { layers } = scene.state.$data.state;
  const panels = sceneGraph.findAllObjects(scene, (it) => it instanceof VizPanel);
  const loading = [
    ...variables.filter((it) => it.state.loading).map((it) => it.state.name),
    ...layers.filter((it) => !isLoaded(it)).map((it) => it.state.name),
    ...panels
      .filter(
        (it) => !elementOf(it) || !(it.state._pluginLoadError || isLoaded(sceneGraph.getData(it))),
      )
      .map((it) => it.state.title),
  ];
  if (loading.length) {
    return { loading };
  }
  const errors = [
    ...variables
      .filter((it) => it.state.error)
      .map(({ state }) => `$${state.name}: ${state.error.message ?? state.error}`),
    ...layers
      .filter((it) => it.state.data.state === LoadingState.Error)
      .map((it) => `${it.state.name}: failed`),
  ];
  return { loading, errors, panels: panels.map(panelReading) };
}
