# Claude Code
commands: [claude]
installed: ["~/.local/share/claude", "~/.claude/local"]

keys:
  - { env: ANTHROPIC_API_KEY, provider: anthropic }
  - { env: ANTHROPIC_AUTH_TOKEN, provider: anthropic }
  - { env: CLAUDE_CODE_OAUTH_TOKEN, provider: anthropic }
login: claude

hosts:
  - { host: api.anthropic.com, credentials: own }
  # Its catalogue of models
  - { host: downloads.claude.ai, methods: [GET] }
telemetry:
  - http-intake.logs.us5.datadoghq.com
  - browser-intake-us5-datadoghq.com
  - { host: api.anthropic.com, paths: ["/api/event_logging/**", /api/claude_code/metrics] }

instructions: ["~/.claude/CLAUDE.md"]
carry:
  - "~/.claude/*.md"
  - "~/.claude/*.{sh,py,js,mjs}"
  - "~/.claude/skills"
  - "~/.claude/agents"
  - "~/.claude/commands"
  - "~/.claude/rules"
  - "~/.claude/hooks"
  - "~/.claude/output-styles"
  - "~/.claude/plugins"
  - "~/.claude/keybindings.json"
settings:
  # These commands fetch keys, and could not do so inside.
  - { path: "~/.claude/settings.json", omit: [apiKeyHelper, awsAuthRefresh, awsCredentialExport] }
  # The rest of this file is about the account and about other projects.
  - path: "~/.claude.json"
    only:
      - mcpServers
      - theme
      - editorMode
      - hasCompletedOnboarding
      - projects.$PROJECT.mcpServers
      - projects.$PROJECT.allowedTools
      - projects.$PROJECT.enabledMcpjsonServers
      - projects.$PROJECT.disabledMcpjsonServers
      - projects.$PROJECT.hasTrustDialogAccepted

# Updates and new plugins are installed outside.
env: [DISABLE_AUTOUPDATER=1, CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1]
files:
  # Its own sandbox needs bubblewrap, which can't mount inside a run. This is the highest layer of its settings.
  - path: /etc/claude-code/managed-settings.json
    text: |
      {"sandbox": {"enabled": false}}
