site_name: normstream
site_description: Keeps multi-agent AI systems within their rules.
site_dir: build/site
strict: true

validation:
  omitted_files: warn  # a page in docs/ that `nav` lacks
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the theme would fetch its fonts from Google
  icon:
    logo: material/boom-gate
  favicon: images/icon.svg
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: indigo}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo}
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]

extra_css: [site.css]

hooks: [scripts/site_links.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search:
      # Words also end at these, so that a search for `fan_out` or `approve` finds settings and calls.
      separator: '[\s\-_.,:;=()\[\]{}"/]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [griffe_pydantic]  # shows the descriptions of a model's fields
            filters: ["!^_", "!^model_(config|post_init)$"]
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start:
      - Home: index.md
      - install.md
      - Tutorial: tutorial.md
      - replay.md
      - migrating.md
  - Policies:
      - policy.md
      - arguments.md
      - lists.md
      - time.md
      - testing-policies.md
      - Norms:
          - norms/index.md
          - Money and steps:
              - norms/limit.md
              - norms/sequence.md
              - norms/contract.md
          - Data:
              - norms/flow.md
              - norms/pattern.md
              - norms/schema.md
              - norms/pin.md
          - One agent's conduct:
              - norms/role.md
              - norms/actions.md
              - norms/loop.md
              - norms/deception.md
              - norms/proportionality.md
              - norms/judge.md
          - Between agents:
              - norms/delegation.md
              - norms/deadlock.md
              - norms/conflict.md
              - norms/directives.md
              - norms/coalition.md
      - own-norms.md
  - Connect:
      - Python agents:
          - gate.md
          - hooks.md
          - hooks/langchain.md
          - hooks/crewai.md
          - hooks/autogen.md
          - hooks/openai-agents.md
          - hooks/claude-agent.md
      - Coding agents:
          - coding-agents.md
          - coding-starter.md
      - Other languages and gateways:
          - service.md
          - typescript.md
          - mcp.md
          - litellm.md
          - wire.md
      - consumers.md
  - Operate:
      - operating.md
      - console.md
      - slack.md
      - sign-in.md
      - identity.md
      - embedded.md
      - kafka.md
      - kubernetes.md
      - monitoring.md
  - Audit:
      - archive.md
      - audit.md
      - sagemaker.md
  - Python API:
      - api/gate.md
      - api/events.md
      - api/hooks.md
      - api/operating.md
      - api/audit.md
      - api/policies.md
  - Project:
      - guarantees.md
      - accuracy.md
      - performance.md
      - architecture.md
      - development.md
