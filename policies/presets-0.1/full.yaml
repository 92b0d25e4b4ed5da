# Any public host, still logged; internal addresses and secrets stay denied. For trying things out.
# Saving this file applies it. `openshell policy validate` checks it.
version: "1"
sandbox: default

network:
  default: allow

filesystem:
  default: deny
  allow:
    # The folder that `run` starts in, unless it is your home or above
    - { path: ".", mode: rw }

    # Your own git runs what these hold, outside the sandbox.
    - { path: "./.git/config", mode: r, optional: true }
    - { path: "./.git/config.worktree", mode: r, optional: true }
    - { path: "./.git/hooks/", mode: r, optional: true }

    # Programs and toolchains, where you have them
    - { path: "~/.gitconfig", mode: r, optional: true }
    - { path: "~/.config/git/config", mode: r, optional: true }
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
    - { path: "~/.pyenv", mode: r, optional: true }
    - { path: "~/.local/share/pipx", mode: r, optional: true }
    - { path: "~/.local/share/uv/python", mode: r, optional: true }
    - { path: "~/.local/share/uv/tools", mode: r, optional: true }
    - { path: "~/.cargo/bin", mode: r, optional: true }
    - { path: "~/.rustup", mode: r, optional: true }
    - { path: "~/go/bin", mode: r, optional: true }
    - { path: "~/.asdf", mode: r, optional: true }
    - { path: "~/.local/share/mise", mode: r, optional: true }

  deny:
    - path: "~/.ssh/"
    - path: "~/.gnupg/"
    - path: "~/.aws/"
    - path: "~/.kube/"
    - path: "~/.docker/"
    - path: "~/.config/gh/"
    - path: "~/.config/gcloud/"

env:
  allow: [HOME, PATH, LANG, "LC_*", TZ, TERM, COLORTERM, NO_COLOR, USER, SHELL]
  deny: ["*_KEY", "*_SECRET", "*_TOKEN", "*PASSWORD*"]
