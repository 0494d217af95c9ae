version: 1
name: gh
description: Issues, pull requests and checks on GitHub, with a token that the sandbox never holds.

credentials:
  GITHUB_TOKEN: {description: a token for GitHub}
programs:
  gh: /usr/bin/gh

# Each tool is a call of "gh api", which starts no git and reads nothing of the project.
env:
  GH_TOKEN: "{{credentials.GITHUB_TOKEN}}"
  GH_NO_UPDATE_NOTIFIER: "1"
  GH_PROMPT_DISABLED: "1"

tools:
  - name: issue_list
    description: List a repository's issues and pull requests, newest first.
    class: read-only
    binary: gh
    credentials: GITHUB_TOKEN
    hosts: api.github.com
    input:
      required: [repository]
      properties:
        repository: &repository {type: string, description: owner/name, pattern: '^[A-Za-z0-9_][\w-]*/\.?[\w-][\w.-]*$', maxLength: 200}
        state: &state {type: string, enum: [open, closed, all], default: open}
        page: &page {type: integer, minimum: 1, default: 1}
    args:
      - [api, --method=GET, "repos/{{input.repository}}/issues"]
      - "--raw-field=state={{input.state}}"
      - "--raw-field=page={{input.page}}"
      - "--jq=.[] | {number, title, state, author: .user.login, pull_request: (.pull_request != null)}"

  - name: issue_view
    description: Read an issue or a pull request.
    class: read-only
    binary: gh
    credentials: GITHUB_TOKEN
    hosts: api.github.com
    input:
      required: [repository, number]
      properties:
        repository: *repository
        number: &number {type: integer, minimum: 1}
    args:
      - [api, --method=GET, "repos/{{input.repository}}/issues/{{input.number}}"]
      - "--jq={number, title, state, author: .user.login, labels: [.labels[]?.name], body}"

  - name: comment_list
    description: Read the comments on an issue or a pull request.
    class: read-only
    binary: gh
    credentials: GITHUB_TOKEN
    hosts: api.github.com
    input:
      required: [repository, number]
      properties:
        repository: *repository
        number: *number
        page: *page
    args:
      - [api, --method=GET, "repos/{{input.repository}}/issues/{{input.number}}/comments"]
      - "--raw-field=page={{input.page}}"
      - "--jq=.[] | {author: .user.login, created_at, body}"

  - name: pr_diff
    description: Read the diff of a pull request.
    class: read-only
    binary: gh
    credentials: GITHUB_TOKEN
    hosts: api.github.com
    input:
      required: [repository, number]
      properties:
        repository: *repository
        number: *number
    args:
      - [api, --method=GET, "repos/{{input.repository}}/pulls/{{input.number}}"]
      - "--header=Accept: application/vnd.github.diff"

  - name: run_list
    description: List the latest workflow runs, and how they ended.
    class: read-only
    binary: gh
    credentials: GITHUB_TOKEN
    hosts: api.github.com
    input:
      required: [repository]
      properties:
        repository: *repository
        branch: &branch {type: string, minLength: 1, maxLength: 250}
    args:
      - [api, --method=GET, "repos/{{input.repository}}/actions/runs"]
      - "--raw-field=branch={{input.branch}}"
      - "--jq=.workflow_runs[] | {id, name, head_branch, status, conclusion, html_url}"

  - name: issue_create
    description: Open an issue.
    class: additive
    binary: gh
    credentials: GITHUB_TOKEN
    hosts: api.github.com
    input:
      required: [repository, title]
      properties:
        repository: *repository
        title: &title {type: string, minLength: 1, maxLength: 256}
        body: &body {type: string}
    args:
      - [api, --method=POST, "repos/{{input.repository}}/issues"]
      - "--raw-field=title={{input.title}}"
      - "--raw-field=body={{input.body}}"
      - --jq=.html_url

  - name: comment
    description: Comment on an issue or a pull request.
    class: additive
    binary: gh
    credentials: GITHUB_TOKEN
    hosts: api.github.com
    input:
      required: [repository, number, body]
      properties:
        repository: *repository
        number: *number
        body: *body
    args:
      - [api, --method=POST, "repos/{{input.repository}}/issues/{{input.number}}/comments"]
      - "--raw-field=body={{input.body}}"
      - --jq=.html_url

  - name: pr_create
    description: Open a pull request from a branch that has been pushed.
    class: additive
    binary: gh
    credentials: GITHUB_TOKEN
    hosts: api.github.com
    input:
      required: [repository, head, base, title]
      properties:
        repository: *repository
        head: *branch
        base: *branch
        title: *title
        body: *body
        draft: {type: boolean}
    args:
      - [api, --method=POST, "repos/{{input.repository}}/pulls"]
      - "--raw-field=head={{input.head}}"
      - "--raw-field=base={{input.base}}"
      - "--raw-field=title={{input.title}}"
      - "--raw-field=body={{input.body}}"
      - {if: draft, args: --field=draft=true}
      - --jq=.html_url

  - name: pr_merge
    description: Merge a pull request, if its last commit is still this one.
    class: mutating
    binary: gh
    credentials: GITHUB_TOKEN
    hosts: api.github.com
    input:
      required: [repository, number, sha]
      properties:
        repository: *repository
        number: *number
        sha: {type: string, pattern: '^[0-9a-f]{40}$'}
        method: {type: string, enum: [merge, squash, rebase], default: merge}
    args:
      - [api, --method=PUT, "repos/{{input.repository}}/pulls/{{input.number}}/merge"]
      - "--raw-field=sha={{input.sha}}"
      - "--raw-field=merge_method={{input.method}}"
      - --jq=.message
