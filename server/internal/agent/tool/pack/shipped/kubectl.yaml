version: 1
name: kubectl
description: Look at and change one Kubernetes cluster, with a token that the sandbox never holds.

settings:
  server: {description: "the API server, as NAME or NAME:PORT"}
  ca: {description: the certificate-authority-data of its kubeconfig, default: ""}
credentials:
  KUBE_TOKEN: {description: a bearer token for the cluster}
programs:
  kubectl: /usr/bin/kubectl

files:
  .kube/config: |
    apiVersion: v1
    kind: Config
    current-context: carrel
    contexts: [{name: carrel, context: {cluster: carrel, user: carrel}}]
    clusters:
      - name: carrel
        cluster:
          server: https://{{settings.server}}
          certificate-authority-data: {{settings.ca | json}}
    users:
      - name: carrel
        user:
          token: {{credentials.KUBE_TOKEN | json}}

tools:
  - name: get
    description: List the objects of a kind, or show one.
    class: read-only
    binary: kubectl
    credentials: KUBE_TOKEN
    hosts: "{{settings.server}}"
    input:
      required: [kind]
      properties:
        kind: &kind {type: string, description: 'in lower case, like pods', pattern: '^[a-z][a-z0-9.-]*$', maxLength: 253}
        name: &name {type: string, pattern: '^[A-Za-z0-9][\w.:-]*$', maxLength: 253}
        namespace: &namespace {type: string, pattern: '^[a-z0-9][a-z0-9-]*$', maxLength: 63, default: default}
        selector: {type: string, description: 'labels, like app=web', maxLength: 1000}
        output: {type: string, enum: [wide, name, yaml, json], default: wide}
    args:
      - get
      - &where ["--server=https://{{settings.server}}", "--namespace={{input.namespace}}"]
      - "--output={{input.output}}"
      - "--selector={{input.selector}}"
      - "{{input.kind}}"
      - "{{input.name}}"

  - name: describe
    description: Describe an object, with its recent events.
    class: read-only
    binary: kubectl
    credentials: KUBE_TOKEN
    hosts: "{{settings.server}}"
    input:
      required: [kind, name]
      properties:
        kind: *kind
        name: *name
        namespace: *namespace
    args:
      - describe
      - *where
      - ["{{input.kind}}", "{{input.name}}"]

  - name: logs
    description: Read the last lines of a pod's log.
    class: read-only
    binary: kubectl
    credentials: KUBE_TOKEN
    hosts: "{{settings.server}}"
    input:
      required: [pod]
      properties:
        pod: *name
        container: *name
        namespace: *namespace
        lines: {type: integer, minimum: 1, maximum: 10000, default: 200}
        previous: {type: boolean, description: read that of the container that ran before}
    args:
      - logs
      - *where
      - "--tail={{input.lines}}"
      - "--container={{input.container}}"
      - {if: previous, args: --previous}
      - "{{input.pod}}"

  - name: apply
    description: Create or update the objects in a manifest. Objects that belong to no namespace are applied too.
    class: mutating
    binary: kubectl
    credentials: KUBE_TOKEN
    hosts: "{{settings.server}}"
    stdin: "{{input.manifest}}"
    input:
      required: [manifest]
      properties:
        manifest: {type: string, description: YAML or JSON}
        namespace: *namespace
    args:
      - apply
      - *where
      - --filename=-

  - name: scale
    description: Set the number of replicas.
    class: mutating
    binary: kubectl
    credentials: KUBE_TOKEN
    hosts: "{{settings.server}}"
    input:
      required: [kind, name, replicas]
      properties:
        kind: *kind
        name: *name
        namespace: *namespace
        replicas: {type: integer, minimum: 0, maximum: 10000}
    args:
      - scale
      - *where
      - "--replicas={{input.replicas}}"
      - ["{{input.kind}}", "{{input.name}}"]

  - name: restart
    description: Restart the pods of a deployment, stateful set or daemon set.
    class: mutating
    binary: kubectl
    credentials: KUBE_TOKEN
    hosts: "{{settings.server}}"
    input:
      required: [kind, name]
      properties:
        kind: *kind
        name: *name
        namespace: *namespace
    args:
      - [rollout, restart]
      - *where
      - ["{{input.kind}}", "{{input.name}}"]

  - name: delete
    description: Delete an object.
    class: destructive
    binary: kubectl
    credentials: KUBE_TOKEN
    hosts: "{{settings.server}}"
    input:
      required: [kind, name]
      properties:
        kind: *kind
        name: *name
        namespace: *namespace
    args:
      - delete
      - *where
      - --wait=false
      - ["{{input.kind}}", "{{input.name}}"]
