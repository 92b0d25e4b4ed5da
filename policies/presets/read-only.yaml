# Model APIs and their logins. The project can be read, and not changed.
network:
  default: deny
  allow:
    # Models
    - { host: "api.anthropic.com", credentials: own }
    - { host: "api.openai.com", credentials: own }
    - { host: "generativelanguage.googleapis.com", credentials: own }

    # Signing in to Claude Code and Codex
    - { host: "claude.ai", credentials: own }
    - { host: "claude.com", credentials: own }
    - { host: "platform.claude.com", credentials: own }
    - { host: "console.anthropic.com", credentials: own }
    - { host: "auth.openai.com", credentials: own }
    - { host: "chatgpt.com", credentials: own }

    # Asking for a device code takes no credential. Its exchange for tokens raises a question.
    - { host: "auth.openai.com", methods: [POST], paths: ["/api/accounts/deviceauth/*"], credentials: any }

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
  project: r
  setup: [git, registries, programs, shell, agents]
  allow:
    # Programs and toolchains, where you have them. What a run installs there stays its own.
    - { path: "~/.local/bin", mode: overlay, optional: true }
    - { path: "~/.local/lib", mode: overlay, optional: true }
    - { path: "~/.nvm", mode: overlay, optional: true }
    - { path: "~/.npm-global", mode: overlay, optional: true }
    - { path: "~/.volta", mode: overlay, optional: true }
    - { path: "~/.bun/bin", mode: overlay, optional: true }
    - { path: "~/.bun/install/global", mode: overlay, optional: true }
    - { path: "~/.local/share/fnm", mode: overlay, optional: true }
    - { path: "~/.local/share/pnpm", mode: overlay, optional: true }
    - { path: "~/.local/share/claude", mode: overlay, optional: true }
    - { path: "~/.pyenv", mode: overlay, optional: true }
    - { path: "~/.local/share/pipx", mode: overlay, optional: true }
    - { path: "~/.local/share/uv/python", mode: overlay, optional: true }
    - { path: "~/.local/share/uv/tools", mode: overlay, optional: true }
    - { path: "~/.cargo/bin", mode: overlay, optional: true }
    - { path: "~/.rustup", mode: overlay, optional: true }
    - { path: "~/go/bin", mode: overlay, optional: true }
    - { path: "~/.asdf", mode: overlay, optional: true }
    - { path: "~/.local/share/mise", mode: overlay, optional: true }
    - { path: "~/.sdkman/candidates", mode: overlay, optional: true }
    - { path: "~/.cache/ms-playwright", mode: overlay, optional: true }
    - { path: "~/.cache/node/corepack", mode: overlay, optional: true }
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

env:
  allow:
    - HOME
    - PATH
    - LANG
    - "LC_*"
    - TZ
    - TERM
    - TERMINFO
    - COLORTERM
    - NO_COLOR
    - USER
    - SHELL
    - EDITOR
    - VISUAL
    - PAGER
    - "GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}"

    # Where toolchains are, and which version is chosen
    - "{JAVA,PNPM,VOLTA,CARGO,RUSTUP,MAVEN}_HOME"
    - "{NVM,FNM,ASDF,ASDF_DATA,MISE_DATA}_DIR"
    - "PYENV_{ROOT,VERSION}"
    - "CONDA_{PREFIX,DEFAULT_ENV}"
    - "GO{ROOT,PATH,BIN}"
    - BUN_INSTALL
    - RUSTUP_TOOLCHAIN
    - VIRTUAL_ENV
    - PLAYWRIGHT_BROWSERS_PATH

    # Registries
    - "{npm_config,NPM_CONFIG}_{registry,REGISTRY,prefix,PREFIX}"
    - "{PIP,UV}_{INDEX_URL,EXTRA_INDEX_URL,DEFAULT_INDEX}"
    - "GO{PROXY,PRIVATE,NOSUMDB,SUMDB}"
  deny: ["*_KEY", "*_SECRET", "*_TOKEN", "*PASSWORD*"]
