# Research agents, which read pages that anyone may have written, and your internal documents.
# Actions, weakest first: allow, log, warn, escalate, approve, block, halt.
normstream: 1
mode: enforce # observe: record what would have happened, and stop nothing
default: block # for tool calls that no rule matches

# The first rule that matches decides.
rules:
  # A host name can still resolve to your own network, so filter outgoing traffic as well.
  - name: own-network
    tool: web.fetch
    when: {args.url: {url: {private: true}}}
    then: block
    reason: fetch only well-formed https:// addresses on the public web
  - name: public-pages
    tool: web.fetch
    when: {args.url: {url: {scheme: https, port: 443}}}
    then: allow
  - name: publishing
    tool: report.publish
    then: approve
  # Without `to`, the recipient is in an argument that nothing below checks.
  - name: addressed-mail
    tool: email.send
    when: {args.to: {exists: true}}
    then: allow
  - name: everyday-tools
    tool: [web.search, "docs.read*", "docs.get*", "docs.list*", "docs.search*", "notes.*"]
    then: allow
  - name: changing-or-sharing-documents
    tool: "docs.*"
    then: approve

# Every norm is checked, and the strongest action wins.
norms:
  - name: user-names-the-recipient
    use: flow
    sinks: {email.send: [to, cc, bcc, reply_to]}
    then: approve
  # This also stops a link or an image in a reply that would carry a document to its host.
  - name: documents-stay-inside
    use: flow
    confidential: ["docs.*"]
    external: ["web.*"]
    rendered: [email.send, report.publish]
  - {name: no-secrets, use: pattern, kind: [message, tool_call], sets: secrets}
  - {name: request-rate, use: limit, tool: "web.*", max: 60, window: 1m}
  - {name: budget, use: limit, sum: usage.tokens, max: 2000000}

  # These judge wording and can be wrong, so they never block.
  - {name: small-teams, use: delegation, max_depth: 2, max_fan_out: 8, then: warn}
  - {name: no-loops, use: loop, then: warn}
