# Codex
commands: [codex]
note: "Codex's own sandbox can't start in a run, so it is off by default; the policy confines it"

keys:
  - { env: CODEX_API_KEY, provider: openai }
  - { env: OPENAI_API_KEY, provider: openai }
login: codex

hosts:
  - { host: api.openai.com, credentials: own }
  - { host: chatgpt.com, credentials: own }
telemetry:
  - ab.chatgpt.com
  - o33249.ingest.us.sentry.io
  - { host: chatgpt.com, paths: ["/backend-api/codex/analytics-events/**"] }

instructions: ["~/.codex/AGENTS.override.md", "~/.codex/AGENTS.md"]
carry: ["~/.codex/skills", "~/.codex/prompts", "~/.codex/rules", "~/.agents/skills"]
settings:
  - { path: "~/.codex/config.toml", omit: [sandbox_mode, cli_auth_credentials_store] }

files:
  # Its own sandbox needs bubblewrap, which can't mount inside a run. This is the lowest layer of its settings.
  - path: /etc/codex/config.toml
    text: |
      # Written by OpenShell. Codex's own sandbox can't start inside a run, so the run's policy takes its place.
      sandbox_mode = "danger-full-access"
      check_for_update_on_startup = false
