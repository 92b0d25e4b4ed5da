import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "style", "cookie"];

export default [
  { ignores: ["target", "ebpf/target"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error", "no-eval": "error" } },
  { ignores: ["dashboard/**"], languageOptions: { globals: globals.node } },
  { files: ["dashboard/**", "tests/browser/**"], languageOptions: { globals: globals.browser } },
  {
    files: ["dashboard/**"],
    rules: {
      "max-lines": ["error", 400],
      "no-restricted-properties": [
        "error",
        ...markup.map((property) => ({
          property,
          message: "The page uses text nodes, classes and no cookie.",
        })),
      ],
    },
  },
];
