# What a run may not leave for the host to execute. docs/projects.md says how it is enforced.

# Editors, agents and shell prompts run what these say, as soon as a folder is opened.
# A path is relative to any folder of the project. A folder covers all in it.
opened:
  # Agents
  - .claude
  - .mcp.json
  - .codex
  - .gemini
  - .cursor
  - .opencode
  - opencode.json
  - opencode.jsonc
  - .aider.conf.yml
  - .github/hooks
  - .continue
  - .kiro
  - .roo
  - .windsurf
  # Editors
  - .vscode
  - .zed
  - .helix
  - .idea/startup.xml
  - .idea/watcherTasks.xml
  - .exrc
  - .nvim.lua
  # Shell prompts
  - mise.toml
  - .mise.toml
  - mise.local.toml
  - .mise.local.toml
  - .config/mise.toml
  - .config/mise
  - .mise

# What hooks hand over to. These count in a repository that has any hook.
hook_managers:
  - .husky
  - .pre-commit-config.yaml
  - .lefthook
  - lefthook.yml
  - lefthook.yaml
  - lefthook.toml
  - lefthook.json
  - .lefthook.yml
  - .lefthook.yaml
  - .lefthook.toml
  - .lefthook.json
  - lefthook-local.yml
  - lefthook-local.yaml
  - lefthook-local.toml
  - lefthook-local.json
  - .lefthook-local.yml
  - .lefthook-local.yaml
  - .lefthook-local.toml
  - .lefthook-local.json

# Folders beneath those of `opened` that hold ordinary work.
ordinary:
  - .claude/worktrees

# Settings of git that execute nothing, whatever their value. `*` stands for a subsection, and `**` for the rest of a key.
# Every other setting is held back, but for the few that src/project/guard/harmless.rs judges by their value.
harmless: [
  user.name, user.email, user.useconfigonly, author.name, author.email, committer.name, committer.email,
  branch.*.merge, branch.*.rebase, branch.*.description, branch.*.vscode-merge-base, branch.*.gh-merge-base,
  branch.*.github-pr-owner-number, branch.*.github-pr-base-branch, branch.autosetupmerge, branch.autosetuprebase, branch.sort,
  remote.*.fetch, remote.*.prune, remote.*.prunetags, remote.*.tagopt, remote.*.gh-resolved,
  remote.*.promisor, remote.*.partialclonefilter, remote.*.followremotehead, remote.*.skipdefaultupdate,
  submodule.active, submodule.recurse, submodule.fetchjobs, submodule.*.active, submodule.*.branch, submodule.*.ignore,
  core.repositoryformatversion, core.filemode, core.logallrefupdates, core.ignorecase, core.precomposeunicode,
  core.symlinks, core.autocrlf, core.eol, core.safecrlf, core.quotepath, core.abbrev, core.whitespace, core.longpaths,
  core.sparsecheckout, core.sparsecheckoutcone, core.untrackedcache, core.commitgraph, core.compression,
  extensions.worktreeconfig, extensions.objectformat, extensions.refstorage, extensions.relativeworktrees,
  index.sparse, index.version, init.defaultbranch, commit.gpgsign, commit.verbose, tag.gpgsign, tag.sort,
  pull.rebase, pull.ff, push.default, push.autosetupremote, push.followtags, fetch.prune, fetch.prunetags, fetch.parallel,
  merge.ff, merge.conflictstyle, merge.renamelimit, rebase.autostash, rebase.autosquash, rebase.updaterefs,
  rerere.enabled, rerere.autoupdate, diff.algorithm, diff.renames, diff.renamelimit, diff.colormoved, diff.submodule,
  status.showuntrackedfiles, status.submodulesummary, log.date, log.decorate, gc.auto, gc.autodetach, maintenance.auto,
  http.postbuffer, lfs.repositoryformatversion, lfs.*.access, lfs.*.locksverify, lfs.fetchinclude, lfs.fetchexclude,
  color.**, advice.**,
]
