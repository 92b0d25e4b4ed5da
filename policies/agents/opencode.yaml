# opencode
commands: [opencode]
installed: ["~/.opencode/bin"]

keys:
  - { env: ANTHROPIC_API_KEY, provider: anthropic }
  - { env: OPENAI_API_KEY, provider: openai }
  - { env: GEMINI_API_KEY, provider: gemini }
  - { env: OPENROUTER_API_KEY, provider: openrouter }
  - { env: DEEPSEEK_API_KEY, provider: deepseek }
  - { env: GROQ_API_KEY, provider: groq }
  - { env: MISTRAL_API_KEY, provider: mistral }
  - { env: XAI_API_KEY, provider: xai }

# Its catalogue of models
hosts:
  - { host: models.dev, methods: [GET] }
  - { host: models.opencode.ai, methods: [GET] }

instructions: ["~/.config/opencode/AGENTS.md", "~/.claude/CLAUDE.md"]
carry:
  - "~/.config/opencode/agent*"
  - "~/.config/opencode/command*"
  - "~/.config/opencode/skill*"
  - "~/.config/opencode/plugin*"
  - "~/.config/opencode/tool*"
  - "~/.config/opencode/themes"
  - "~/.config/opencode/node_modules"
  - "~/.claude/skills"
  - "~/.agents/skills"
settings:
  - { path: "~/.config/opencode/opencode.json" }
  - { path: "~/.config/opencode/opencode.jsonc" }
  - { path: "~/.config/opencode/tui.json" }
  - { path: "~/.config/opencode/package.json" }

env: [OPENCODE_DISABLE_AUTOUPDATE=1]
