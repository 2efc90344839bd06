// What Grafana's server and application provide to its libraries, with one Prometheus behind it.
import {
  EventBusSrv,
  LoadingState,
  createDataFrame,
  dataFrameToJSON,
  rangeUtil,
} from "@grafana/data";
import { PrometheusDatasource } from "@grafana/prometheus";
import * as runtime from "@grafana/runtime";
import { sceneGraph } from "@grafana/scenes";
import { catchError, from, map, of, startWith } from "rxjs";

// As grafana/provisioning/datasources has it.
const SCRAPE_SECONDS = 30;
const SETTINGS = {
  uid: "rusage-prometheus",
  name: "Prometheus",
  type: "prometheus",
  access: "proxy",
  meta: { id: "prometheus", info: { logos: {} } },
  jsonData: { timeInterval: `${SCRAPE_SECONDS}s`, httpMethod: "POST" },
};

async function ask(path, parameters, method = "POST") {
  const form = new URLSearchParams(parameters);
  const reply = await (method === "GET"
    ? fetch(`${SETTINGS.url}${path}?${form}`)
    : fetch(`${SETTINGS.url}${path}`, { method, body: form }));
  const answer = await reply.json();
  if (!reply.ok) {
    throw new Error(answer.error);
  }
  return answer;
}

function timing(query, span) {
  const least = query.interval ? rangeUtil.intervalToSeconds(query.interval) : SCRAPE_SECONDS;
  const fitting = rangeUtil.roundInterval((1000 * span) / query.maxDataPoints) / 1000;
  const step = Math.max(least, fitting);
  const macros = {
    __interval: `${step}s`,
    __interval_ms: 1000 * step,
    __rate_interval: `${Math.max(step + least, 4 * least)}s`,
    __range: `${span}s`,
    __range_s: span,
    __range_ms: 1000 * span,
  };
  return { step, expr: query.expr.replace(/\$\{?(__\w+)\}?/g, (all, name) => macros[name] ?? all) };
}

function frameOf(query, step, { metric, value, values = [value] }) {
  const legend = query.legendFormat?.replace(/\{\{\s*(\w+)\s*\}\}/g, (_, it) => metric[it] ?? "");
  return createDataFrame({
    meta: { executedQueryString: `Step: ${step}s` },
    fields: [
      {
        name: "Time",
        type: "time",
        config: { interval: 1000 * step },
        values: values.map(([time]) => 1000 * time),
      },
      {
        name: "Value",
        type: "number",
        labels: metric,
        config: legend ? { displayNameFromDS: legend } : {},
        values: values.map(([, text]) => Number(text.replace("Inf", "Infinity"))),
      },
    ],
  });
}

// The server's /api/ds/query, for one query.
async function answer(query, start, end) {
  const { step, expr } = timing(query, Math.round(end - start));
  const aligned = (time) => Math.floor(time / step) * step;
  try {
    const { data } = await (query.instant
      ? ask("/api/v1/query", { query: expr, time: end })
      : ask("/api/v1/query_range", {
          query: expr,
          start: aligned(start),
          end: aligned(end),
          step,
        }));
    const rows = data.resultType === "scalar" ? [{ metric: {}, value: data.result }] : data.result;
    const frames = rows.map((row) => frameOf(query, step, row));
    // An empty result is one frame without fields, which keeps the other columns' names steady.
    return {
      frames: (frames.length ? frames : [createDataFrame({ fields: [] })]).map(dataFrameToJSON),
    };
  } catch (error) {
    return { error: error.message };
  }
}

async function serve({ url, method, data }) {
  if (url.startsWith("/api/ds/query")) {
    const answers = data.queries.map(async (query) => [
      query.refId,
      await answer(query, data.from / 1000, data.to / 1000),
    ]);
    return { status: 200, data: { results: Object.fromEntries(await Promise.all(answers)) } };
  }
  const { pathname, searchParams } = new URL(url.split("/resources")[1], location.origin);
  return { status: 200, data: await ask(pathname, method === "GET" ? searchParams : data, method) };
}

function runRequest(datasource, request, query = (it) => datasource.query(it)) {
  const blank = { series: [], request, timeRange: request.range };
  return from(query(request)).pipe(
    map(({ data, errors }) => ({
      ...blank,
      series: data,
      state: errors?.length ? LoadingState.Error : LoadingState.Done,
      errors,
      error: errors?.[0],
    })),
    catchError((error) => of({ ...blank, state: LoadingState.Error, errors: [error], error })),
    startWith({ ...blank, state: LoadingState.Loading }),
  );
}

export function provideServices(scene, prometheus) {
  SETTINGS.url = prometheus;
  const templates = {
    replace: (text, scoped, format) => sceneGraph.interpolate(scene, text, scoped, format),
    containsTemplate: (text) => text?.includes("$"),
    getVariables: () => [],
    getAdhocFilters: () => [],
  };
  runtime.setTemplateSrv(templates);
  runtime.setAppEvents(new EventBusSrv());
  runtime.setBackendSrv({ fetch: (request) => from(serve(request)) });
  runtime.setRunRequest(runRequest);
  const datasource = new PrometheusDatasource(SETTINGS, templates);
  const find = (reference) => {
    const uid = templates.replace(reference?.uid ?? reference ?? SETTINGS.uid);
    if (uid !== SETTINGS.uid) {
      throw new Error(`There is no data source ${uid}`);
    }
    return datasource;
  };
  runtime.setDataSourceSrv({
    get: async (reference) => find(reference),
    getInstanceSettings: () => SETTINGS,
    getList: () => [SETTINGS],
  });
}
