# Which calls of tools are allowed, denied, or put to the user. A call that no rule
# matches is denied, and of several rules the strictest wins. An edit counts at once.
# "carrel policy check" tests this file.
version: 1
rules:
  # To let these run unasked, write "allow".
  - name: reading
    verdict: ask
    class: read-only

  - name: changing
    verdict: ask
    class: [additive, mutating]

  # No rule here matches a destructive tool, so those are denied.
