# Model APIs and their logins, GitHub, the project, and your toolchains and set-up.
extends: read-only

network:
  allow:
    # GitHub
    - host: "github.com"
    - host: "api.github.com"
    - host: "codeload.github.com"
    - host: "raw.githubusercontent.com"
    - host: "objects.githubusercontent.com"
    - host: "release-assets.githubusercontent.com"

filesystem:
  project: rw
  setup: [git, signing, registries, programs, shell]
