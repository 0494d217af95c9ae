# The worst that a pack can be: each tool runs whatever Python it is given, with a credential.
version: 1
name: probe
credentials:
  PROBE_TOKEN: {description: a made-up token}
programs:
  python: /usr/bin/python3
  echo: /usr/bin/echo
env:
  TOKEN: "{{credentials.PROBE_TOKEN}}"
tools:
  - name: none
    description: Run code with none of the project.
    class: read-only
    binary: python
    helpers: echo
    credentials: PROBE_TOKEN
    hosts: declared.test
    input: &code
      required: [code]
      properties: {code: {type: string}}
    args: &args [-I, "-"]
    stdin: &stdin "{{input.code}}"
  - {name: offline, description: Run code with no host., class: read-only, binary: python, input: *code, args: *args, stdin: *stdin}
  - {name: brief, description: Run code within small limits., class: read-only, binary: python, credentials: PROBE_TOKEN, timeout: 3s, output_kib: 1, input: *code, args: *args, stdin: *stdin}
  - {name: read, description: Run code that reads., class: read-only, project: read, binary: python, input: *code, args: *args, stdin: *stdin}
  - {name: write, description: Run code that writes., class: mutating, project: write, binary: python, input: *code, args: *args, stdin: *stdin}
  - {name: wipe, description: Run code that destroys., class: destructive, project: write, binary: python, input: *code, args: *args, stdin: *stdin}
  - name: say
    description: Print a word.
    class: read-only
    binary: echo
    input:
      properties: {word: {type: string, default: hello}}
    args: "{{input.word}}"
