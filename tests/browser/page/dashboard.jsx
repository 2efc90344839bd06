// Draws a dashboard with Grafana's Scenes. Closed rows are opened.
import { ThemeContext, createTheme, locationUtil } from "@grafana/data";
import { initPluginTranslations } from "@grafana/i18n";
import { config } from "@grafana/runtime";
import * as scenes from "@grafana/scenes";
import { GlobalStyles, PortalContainer } from "@grafana/ui";
import { flushSync } from "react-dom";
import { createRoot } from "react-dom/client";
import { BrowserRouter } from "react-router-dom";

import { providePanels } from "./panels";
import { read } from "./reading";
import { provideServices } from "./services";

const ADDRESS = new URLSearchParams(location.search);

function variable(model) {
  const { name, label, query, hide, current } = model;
  const given = ADDRESS.getAll(`var-${name}`);
  const value = given.length ? (model.multi ? given : given[0]) : (current?.value ?? "");
  const common = { name, label, hide, value, text: value };
  const choices = { isMulti: model.multi, includeAll: model.includeAll, allValue: model.allValue };
  const { datasource, refresh, sort, regex } = model;
  const made = {
    datasource: () => new scenes.DataSourceVariable({ ...common, pluginId: query, regex }),
    textbox: () => new scenes.TextBoxVariable(common),
    constant: () => new scenes.ConstantVariable({ ...common, value: query }),
    custom: () => new scenes.CustomVariable({ ...common, ...choices, query }),
    query: () =>
      new scenes.QueryVariable({ ...common, ...choices, query, datasource, refresh, sort, regex }),
  }[model.type]();
  // As a value from the address does, it stays although the options lack it.
  made.skipNextValidation = given.length > 0;
  return made;
}

function gridItem(model) {
  const { x, y, w: width, h: height } = model.gridPos;
  const { title, description, options, fieldConfig, datasource, maxDataPoints } = model;
  const $data = new scenes.SceneDataTransformer({
    $data: new scenes.SceneQueryRunner({
      datasource,
      queries: model.targets,
      minInterval: model.interval,
      maxDataPoints,
      maxDataPointsFromWidth: true,
    }),
    transformations: model.transformations ?? [],
  });
  const $timeRange = model.timeFrom && new scenes.SceneTimeRange({ from: `now-${model.timeFrom}` });
  const state = { title, description, options, fieldConfig, $data, $timeRange };
  const body = new scenes.VizPanel({ key: `panel-${model.id}`, pluginId: model.type, ...state });
  return new scenes.SceneGridItem({ x, y, width, height, body });
}

function grid(panels) {
  const children = [];
  // What the rows opened so far have pushed down.
  let room = 0;
  const moved = (panel) => ({ ...panel, gridPos: { ...panel.gridPos, y: panel.gridPos.y + room } });
  for (const each of panels) {
    const panel = moved(each);
    const { type, title, gridPos, panels: folded = [] } = panel;
    if (type !== "row") {
      children.push(gridItem(panel));
      continue;
    }
    const inside = folded.map(moved);
    children.push(new scenes.SceneGridRow({ title, y: gridPos.y, children: inside.map(gridItem) }));
    room += Math.max(0, ...inside.map((it) => it.gridPos.y + it.gridPos.h - gridPos.y - 1));
  }
  return new scenes.SceneGridLayout({ children, isDraggable: false, isLazy: false });
}

function sceneOf(model) {
  const layers = (model.annotations?.list ?? []).map(
    (query) => new scenes.dataLayers.AnnotationsDataLayer({ name: query.name, query }),
  );
  const time = (end) => {
    const given = ADDRESS.get(end) ?? model.time[end];
    return /^\d+$/.test(given) ? new Date(+given).toISOString() : given;
  };
  return new scenes.EmbeddedScene({
    $timeRange: new scenes.SceneTimeRange({ from: time("from"), to: time("to") }),
    $variables: new scenes.SceneVariableSet({ variables: model.templating.list.map(variable) }),
    $data: new scenes.SceneDataLayerSet({ layers }),
    controls: [
      new scenes.VariableValueSelectors({}),
      new scenes.SceneControlsSpacer(),
      new scenes.SceneTimePicker({ isOnCanvas: true }),
    ],
    body: grid(model.panels),
  });
}

window.draw = async ({ model, prometheus }) => {
  await initPluginTranslations("rusage", [scenes.loadResources]);
  const theme = (config.theme2 = createTheme({ colors: { mode: "dark" } }));
  const scene = sceneOf(model);
  provideServices(scene, prometheus);
  providePanels(model.panels.flatMap((it) => (it.type === "row" ? it.panels : it)));
  locationUtil.initialize({
    config,
    getTimeRangeForUrl: () => ({}),
    getVariablesUrlParams: () => ({}),
  });
  window.read = () => read(scene);
  const root = createRoot(document.getElementById("root"));
  const show = (content) =>
    root.render(
      <BrowserRouter>
        <ThemeContext.Provider value={theme}>
          <GlobalStyles />
          {content}
          <PortalContainer />
        </ThemeContext.Provider>
      </BrowserRouter>,
    );
  flushSync(() => show(null));
  // Text is measured as it is laid out, so the font must be there first.
  await Promise.all([400, 500].map((weight) => document.fonts.load(`${weight} 14px Inter`)));
  show(
    <main>
      <h4>{model.title}</h4>
      <scene.Component model={scene} />
    </main>,
  );
};
