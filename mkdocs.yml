# `make docs` builds this into build/site. Paths start at the repository's root: see scripts/docs_site.py.
site_name: repdiag
site_dir: build/site
strict: true
hooks: [scripts/docs_site.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /reports/

theme:
  name: material
  font: false  # the theme would fetch its fonts from the network
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.tabs]

plugins:
  - search:
      separator: '[\s\-,:=()`"/]+|\.(?!\d)'
  - offline
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              warnings: false  # one entry of Args may name several arguments
            docstring_section_style: list
            extensions: [scripts/docs_site.py:DoctestExamples]
            filters: ["!^_", "^__call__$"]
            heading_level: 1
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.escapeall  # the reports write \< for <
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Home: README.md
  - Contents: docs/README.md
  - Tutorial: docs/tutorial.md
  - Guides:
      - docs/guides/adapt.md
      - docs/guides/sequences.md
      - docs/guides/diagnose-command.md
      - docs/guides/your-own-model.md
      - docs/guides/composed-inputs.md
      - docs/guides/binding.md
      - docs/guides/forecast.md
      - docs/guides/factor-tools.md
      - docs/guides/exploring.md
      - docs/guides/your-own-experiment.md
      - docs/guides/sweeps.md
      - docs/guides/statistics.md
  - Concepts:
      - docs/concepts/glossary.md
      - docs/concepts/reading-he.md
      - docs/concepts/sites.md
      - docs/concepts/measures.md
      - docs/concepts/findings.md
      - docs/concepts/real-data.md
      - docs/concepts/sources.md
  - Reference:  # the hook adds a page for each public name and command
      - docs/reference/api.md
      - docs/reference/command-line.md
      - docs/reference/relational.md
      - docs/reference/scan.md
      - docs/reference/factor-grid.md
      - docs/reference/run-format.md
      - docs/reference/tables.md
      - docs/reference/calibration.md
      - docs/reference/benchmarks.md
      - CHANGELOG.md
  - Internals:
      - docs/internals/architecture.md
      - docs/internals/runner.md
