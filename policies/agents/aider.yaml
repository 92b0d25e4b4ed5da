# aider
commands: [aider]
installed: ["~/.local/share/uv/tools/aider-chat", "~/.local/share/pipx/venvs/aider-chat"]

keys:
  - { env: ANTHROPIC_API_KEY, provider: anthropic }
  - { env: OPENAI_API_KEY, provider: openai }
  - { env: GEMINI_API_KEY, provider: gemini }
  - { env: OPENROUTER_API_KEY, provider: openrouter }
  - { env: DEEPSEEK_API_KEY, provider: deepseek }
  - { env: GROQ_API_KEY, provider: groq }
  - { env: MISTRAL_API_KEY, provider: mistral }
  - { env: XAI_API_KEY, provider: xai }

telemetry: [us.i.posthog.com]

# It has no file of instructions, so `read` has it take this one with the user's own.
instructions: ["~/.aider/openshell.md"]
carry: ["~/.aider.model.settings.yml", "~/.aider.model.metadata.json"]
settings:
  - { path: "~/.aider.conf.yml", append: ["read=~/.aider/openshell.md"] }

env: [AIDER_CHECK_UPDATE=false]
