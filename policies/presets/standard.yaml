# Model APIs and their logins, GitHub, the project, and your toolchains and set-up.
extends: read-only

network:
  allow:
    # GitHub. A write to anything but the project's remotes raises a question.
    - { host: "github.com", credentials: own, writes: project }
    - { host: "api.github.com", credentials: own, writes: project }
    - { host: "uploads.github.com", credentials: own, writes: project }
    - { host: "codeload.github.com", credentials: own, writes: project }
    - { host: "raw.githubusercontent.com", credentials: own, writes: project }

    # Its downloads and Git LFS. These take an upload only at a URL that GitHub has issued to the run.
    - { host: "objects.githubusercontent.com", credentials: own }
    - { host: "release-assets.githubusercontent.com", credentials: own }
    - { host: "github-cloud.githubusercontent.com", credentials: own }
    - { host: "github-cloud.s3.amazonaws.com", credentials: own, methods: [GET, HEAD, PUT] }
    - { host: "lfs.github.com", credentials: own }

# Each is used once `openshell provider add` or `provider login` has given it a key.
providers:
  - { name: github, optional: true }

filesystem:
  project: rw
  setup: [git, signing, registries, programs, shell, agents]
