// Writes the page into dist/, with the icons and fonts where Grafana's libraries look for them.
import { cpSync } from "node:fs";
import { createRequire } from "node:module";
import { build } from "esbuild";

const { resolve } = createRequire(import.meta.url);
const libraries = {
  name: "libraries",
  setup({ onResolve, onLoad }) {
    // Scenes loads only as CommonJS. The rest must follow, or their registries would exist twice.
    onResolve({ filter: /^@grafana\/(data|i18n|runtime|ui)(\/unstable)?$/ }, ({ path }) => ({
      path: resolve(path),
    }));
    // The query editor is much of the code, and is never opened.
    onLoad({ filter: /monaco-editor\/esm/ }, () => ({ contents: "module.exports = {}" }));
  },
};

await build({
  entryPoints: ["dashboard.jsx"],
  outdir: "dist",
  bundle: true,
  jsx: "automatic",
  define: { "process.env.NODE_ENV": '"production"', "process.env": "{}", global: "window" },
  plugins: [libraries],
  logLevel: "error",
});
cpSync("index.html", "dist/index.html");
cpSync("node_modules/@grafana/ui/dist/public/img", "dist/public/build/img", { recursive: true });
for (const [name, weight] of Object.entries({ Regular: 400, Medium: 500 })) {
  const font = `node_modules/@fontsource/inter/files/inter-latin-${weight}-normal.woff2`;
  cpSync(font, `dist/public/fonts/inter/Inter-${name}.woff2`);
}
// The time picker's, which the package lacks.
const icons = "dist/public/build/img/icons/unicons";
cpSync(`${icons}/angle-left.svg`, `${icons}/angle-double-left.svg`);
