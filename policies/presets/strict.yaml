# Model APIs only, the project, a home that is wiped, and no other commands.
network:
  default: deny
  allow:
    # Models
    - { host: "api.anthropic.com", credentials: own }
    - { host: "api.openai.com", credentials: own }
    - { host: "generativelanguage.googleapis.com", credentials: own }

# Each is used once `openshell provider add` or `provider login` has given it a key.
providers:
  - { name: anthropic, optional: true }
  - { name: openai, optional: true }
  - { name: gemini, optional: true }
  - { name: claude-login, optional: true }
  - { name: codex-login, optional: true }
  - { name: gemini-login, optional: true }

filesystem:
  default: deny
  project: rw
  home: ephemeral
  allow:
    # Agents, where you have them
    - { path: "~/.local/share/claude", mode: r, optional: true }
    - { path: "~/.local/bin", mode: r, optional: true }
    - { path: "~/.local/lib", mode: r, optional: true }
    - { path: "~/.nvm", mode: r, optional: true }
    - { path: "~/.npm-global", mode: r, optional: true }
    - { path: "~/.volta", mode: r, optional: true }
    - { path: "~/.bun/bin", mode: r, optional: true }
    - { path: "~/.bun/install/global", mode: r, optional: true }
    - { path: "~/.local/share/fnm", mode: r, optional: true }
    - { path: "~/.local/share/pnpm", mode: r, optional: true }
    - { path: "/home/linuxbrew/.linuxbrew", mode: r, optional: true }

  deny:
    - path: "~/.ssh/"
    - path: "~/.gnupg/"
    - path: "~/.aws/"
    - path: "~/.kube/"
    - path: "~/.docker/"
    - path: "~/.config/gh/"
    - path: "~/.config/gcloud/"
    - { path: "**/.env", git_ignored: true }
    - { path: "**/.env.*", git_ignored: true }

# Only the command that you start, and its interpreters. Add others by name.
commands:
  allow: []

env:
  allow: [HOME, PATH, LANG, "LC_*", TZ, TERM, COLORTERM, NO_COLOR, USER, SHELL]
  deny: ["*_KEY", "*_SECRET", "*_TOKEN", "*PASSWORD*"]
