site_name: icl-kit
site_description: Choose which examples to label, and measure how good a model gets with them.
# So that the built pages also open from a folder, without a server.
use_directory_urls: false
theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
validation:
  invalid_links: true
  invalid_link_anchors: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            # `Task` takes its fields as keywords. tests/test_docstrings.py checks every parameter.
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            heading_level: 3
            members_order: source
            show_bases: false
            show_if_no_docstring: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Tutorials:
      - guide-bank.md
      - guide-teach.md
      - guide-budgets.md
      - guide-shift.md
  - Reference:
      - labelling.md
      - quality.md
      - predicting.md
      - tasks.md
      - studies.md
      - report.md
      - python.md
      - commands.md
      - formats.md
      - limits.md
  - Models and methods:
      - hybrid.md
      - models.md
      - methods.md
      - retrieval.md
      - departures.md
      - benchmarks.md
  - architecture.md
