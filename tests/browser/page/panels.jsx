// Grafana's own panels are not on npm. These pass a panel's data and options to the components
// that those are made of, which do the formatting, the layout and the drawing.
import {
  FieldColorModeId,
  FieldConfigProperty,
  PanelPlugin,
  applyNullInsertThreshold,
  cacheFieldDisplayNames,
  displayNameOverrideProcessor,
  getDisplayValueAlignmentFactors,
  getFieldDisplayValues,
  getFieldSeriesColor,
  identityOverrideProcessor,
  standardFieldConfigEditorRegistry,
  standardTransformers,
  standardTransformersRegistry,
} from "@grafana/data";
import { setPluginImportUtils } from "@grafana/runtime";
import { BigValue, TimeSeries, VizRepeater, useTheme2 } from "@grafana/ui";
import { TableNG } from "@grafana/ui/unstable";
import { useLayoutEffect } from "react";

function Empty({ fieldConfig }) {
  const { colors, typography } = useTheme2();
  const centred = { display: "grid", placeItems: "center", height: "100%", textAlign: "center" };
  return (
    <div
      data-empty
      style={{ ...centred, color: colors.text.secondary, fontSize: typography.size.lg }}
    >
      {fieldConfig.defaults.noValue ?? "No data"}
    </div>
  );
}

function Stat({ data, options, fieldConfig, replaceVariables, timeZone, width, height }) {
  const theme = useTheme2();
  const { reduceOptions, colorMode, graphMode, justifyMode, text, textMode, wideLayout } = options;
  const inputs = {
    data: data.series,
    fieldConfig,
    reduceOptions,
    replaceVariables,
    theme,
    timeZone,
  };
  const looks = { colorMode, graphMode, justifyMode, text, textMode, theme };
  return (
    <VizRepeater
      {...{ width, height }}
      autoGrid
      itemSpacing={3}
      orientation={options.orientation ?? "auto"}
      source={data}
      getValues={() => getFieldDisplayValues(inputs)}
      getAlignmentFactors={getDisplayValueAlignmentFactors}
      renderValue={({ value, ...place }) => (
        <div data-stat>
          <BigValue
            {...place}
            {...looks}
            value={value.display}
            disableWideLayout={wideLayout === false}
          />
        </div>
      )}
    />
  );
}

function Table(props) {
  const { data, options, width, height } = props;
  const frames = data.series.filter((frame) => frame.length);
  if (frames.length > 1) {
    throw new Error("The queries were not merged, so Grafana would show only one of them");
  }
  if (!frames.length) {
    return <Empty {...props} />;
  }
  cacheFieldDisplayNames(frames);
  return (
    <TableNG
      {...{ width, height }}
      data={frames[0]}
      cellHeight={options.cellHeight}
      initialSortBy={options.sortBy}
      noHeader={options.showHeader === false}
      // Every row is then in the document, where it can be read and measured.
      enableVirtualization={false}
    />
  );
}

function Marks({ config, annotations = [] }) {
  const theme = useTheme2();
  useLayoutEffect(() => {
    config.addHook("draw", (plot) => {
      const { ctx, bbox } = plot;
      ctx.save();
      ctx.setLineDash([5, 5]);
      for (const { time, color } of events(annotations)) {
        const x = plot.valToPos(time, "x", true);
        if (x >= bbox.left && x <= bbox.left + bbox.width) {
          ctx.strokeStyle = theme.visualization.getColorByName(color);
          ctx.stroke(new Path2D(`M${x} ${bbox.top} v${bbox.height}`));
        }
      }
      ctx.restore();
    });
  }, [config]);
  return null;
}

export function events(annotations = []) {
  return annotations.flatMap(({ fields, length }) =>
    Array.from({ length }, (_, row) =>
      Object.fromEntries(fields.map((it) => [it.name, it.values[row]])),
    ),
  );
}

function Graph(props) {
  const theme = useTheme2();
  const { data, options, width, height, timeRange, timeZone } = props;
  const frames = data.series
    .filter((frame) => frame.length)
    .map((frame) => applyNullInsertThreshold({ frame, refFieldPseudoMax: +timeRange.to }));
  if (!frames.length) {
    return <Empty {...props} />;
  }
  cacheFieldDisplayNames(frames);
  // Joining the frames loses a name, and with it a colour that goes by name.
  for (const field of frames.map((frame) => frame.fields[1])) {
    const color = { mode: "fixed", fixedColor: getFieldSeriesColor(field, theme).color };
    field.config = { ...field.config, color };
  }
  return (
    <TimeSeries {...{ frames, width, height, timeRange, timeZone }} legend={options.legend}>
      {(config) => <Marks config={config} annotations={data.annotations} />}
    </TimeSeries>
  );
}

const isNumber = (field) => field.type === "number";
const setting = (path, more) => ({
  id: path,
  path,
  name: path,
  process: identityOverrideProcessor,
  shouldApply: () => true,
  ...more,
});

// The libraries drop any setting that a panel has not declared.
function plugin(id, component, colours, customSettings) {
  const made = new PanelPlugin(component).useFieldConfig({
    standardOptions: {
      [FieldConfigProperty.Color]: {
        defaultValue: { mode: colours },
        settings: { byValueSupport: true },
      },
    },
    useCustomConfig: (builder) =>
      customSettings.forEach((it) => builder.addCustomEditor(setting(it))),
  });
  made.setDataSupport({ annotations: true });
  made.meta = { id, name: id, info: { version: "" } };
  return made;
}

function customSettings(panels) {
  const names = panels.flatMap(({ fieldConfig }) => [
    ...Object.keys(fieldConfig.defaults.custom ?? {}),
    ...(fieldConfig.overrides ?? [])
      .flatMap((override) => override.properties)
      .flatMap(({ id }) => id.match(/^custom\.(.+)/)?.[1] ?? []),
  ]);
  return [...new Set(names)];
}

export function providePanels(panels) {
  standardFieldConfigEditorRegistry.setInit(() => [
    ...["unit", "noValue", "links", "mappings", "thresholds", "color"].map((it) => setting(it)),
    ...["min", "max", "decimals"].map((it) => setting(it, { shouldApply: isNumber })),
    setting("displayName", {
      process: displayNameOverrideProcessor,
      settings: { expandTemplateVars: true },
    }),
  ]);
  const transformers = new Map(Object.values(standardTransformers).map((it) => [it.id, it]));
  standardTransformersRegistry.setInit(() =>
    [...transformers].map(([id, transformation]) => ({ id, name: id, transformation })),
  );
  const custom = customSettings(panels);
  const plugins = {
    stat: plugin("stat", Stat, FieldColorModeId.Thresholds, custom),
    table: plugin("table", Table, FieldColorModeId.Thresholds, custom),
    timeseries: plugin("timeseries", Graph, FieldColorModeId.PaletteClassic, custom),
  };
  setPluginImportUtils({
    getPanelPluginFromCache: (id) => plugins[id],
    importPanelPlugin: async (id) => {
      throw new Error(`tests/browser/page/panels.jsx has no panel of type ${id}`);
    },
  });
}
