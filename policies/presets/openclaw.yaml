# Model APIs, and OpenClaw's own folder. Add its channels with `openshell policy add`.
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

filesystem:
  default: deny
  allow:
    # Its settings, state and workspace
    - { path: "~/.openclaw", mode: rw }

    # Programs and toolchains, where you have them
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

env:
  allow: [HOME, PATH, LANG, "LC_*", TZ, TERM, COLORTERM, NO_COLOR, USER, SHELL, "OPENCLAW_*", OPENCLAW_GATEWAY_TOKEN]
  deny: ["*_KEY", "*_SECRET", "*_TOKEN", "*PASSWORD*"]
