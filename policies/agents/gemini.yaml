# Gemini CLI
commands: [gemini]

keys:
  - { env: GEMINI_API_KEY, provider: gemini }
  - { env: GOOGLE_API_KEY, provider: gemini }
login: gemini

hosts:
  - { host: generativelanguage.googleapis.com, credentials: own }
telemetry: [play.googleapis.com]

instructions: ["~/.gemini/GEMINI.md"]
carry: ["~/.gemini/skills", "~/.gemini/commands", "~/.gemini/extensions", "~/.gemini/policies", "~/.agents/skills"]
settings:
  # Updates are installed outside.
  - { path: "~/.gemini/settings.json", disable: [general.enableAutoUpdateNotification] }
  - { path: "~/.gemini/trustedFolders.json" }

# Its own sandbox needs Docker or Podman.
env: [GEMINI_SANDBOX=false]
