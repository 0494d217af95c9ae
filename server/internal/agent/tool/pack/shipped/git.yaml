version: 1
name: git
description: Fetch and push over HTTPS, with a token that the sandbox never holds.

settings:
  host: {description: "the git server, as NAME or NAME:PORT", default: github.com}
  user: {description: the user's name that goes with the token, default: x-access-token}
credentials:
  GIT_TOKEN: {description: a token for the git server, basic: "{{settings.user}}"}
programs:
  git: /usr/bin/git
  core: /usr/lib/git-core/git
  https: /usr/lib/git-core/git-remote-https

# Git works in a repository of its own, which borrows the project's objects and refs.
# So it never reads the project's config, hooks or attributes.
env:
  GIT_DIR: /tmp/home/repo
  GIT_CONFIG_NOSYSTEM: "1"
  GIT_TERMINAL_PROMPT: "0"
  GIT_NO_REPLACE_OBJECTS: "1"
  GIT_ALLOW_PROTOCOL: https
  GIT_CONFIG_COUNT: "1"
  GIT_CONFIG_KEY_0: http.https://{{settings.host}}/.extraHeader
  GIT_CONFIG_VALUE_0: "Authorization: Basic {{credentials.GIT_TOKEN}}"
files:
  repo/HEAD: "ref: refs/heads/main\n"
  repo/config: |
    [core]
    bare = true
    # By default git would start itself, with the token, in each repository that the project's
    # objects/info/alternates names, and read the config there. This cannot be run.
    alternateRefsCommand = /dev/null
    [http]
    followRedirects = false
    [maintenance]
    auto = false
links:
  repo/objects: /workspace/.git/objects
  repo/refs: /workspace/.git/refs
  repo/packed-refs: /workspace/.git/packed-refs
  repo/shallow: /workspace/.git/shallow

tools:
  - name: ls_remote
    description: List the branches and tags of a repository on the git server.
    class: read-only
    binary: git
    helpers: &helpers [core, https]
    credentials: GIT_TOKEN
    hosts: "{{settings.host}}"
    input:
      required: [repository]
      properties:
        repository: &repository
          type: string
          description: its path on the server, like owner/name, with no .git
          pattern: ^[A-Za-z0-9_][\w.-]*(/\.?[\w-][\w.-]*)*$
          not: {pattern: "(?i)\\.git$"}
          maxLength: 300
    args: [ls-remote, --refs, &url "https://{{settings.host}}/{{input.repository}}.git"]

  - name: fetch
    description: Fetch the branches of a repository into the project's origin/*. The project needs a .git folder at its top, so run "git init" first in a new one. Merge or rebase with plain git afterwards.
    class: additive
    project: write
    binary: git
    helpers: *helpers
    credentials: GIT_TOKEN
    hosts: "{{settings.host}}"
    timeout: 15m
    input:
      required: [repository]
      properties: {repository: *repository}
    args: [fetch, --no-tags, --no-write-fetch-head, --no-recurse-submodules, *url, "+refs/heads/*:refs/remotes/origin/*"]

  - name: push
    description: Push one of the project's branches to the branch of the same name. It only adds commits.
    class: mutating
    project: read
    binary: git
    helpers: *helpers
    credentials: GIT_TOKEN
    hosts: "{{settings.host}}"
    timeout: 15m
    input: &branch
      required: [repository, branch]
      properties:
        repository: *repository
        branch: {type: string, pattern: '^[A-Za-z0-9_][\w./@#-]*$', maxLength: 250}
    args: [push, *url, &same "refs/heads/{{input.branch}}:refs/heads/{{input.branch}}"]

  - name: force_push
    description: Replace a branch on the server with the project's. Commits that only the server has are lost.
    class: destructive
    project: read
    binary: git
    helpers: *helpers
    credentials: GIT_TOKEN
    hosts: "{{settings.host}}"
    timeout: 15m
    input: *branch
    args: [push, --force, *url, *same]

  - name: delete_branch
    description: Delete a branch on the server.
    class: destructive
    project: read
    binary: git
    helpers: *helpers
    credentials: GIT_TOKEN
    hosts: "{{settings.host}}"
    input: *branch
    args: [push, --delete, *url, "refs/heads/{{input.branch}}"]
