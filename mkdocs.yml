site_name: fxforms
theme:
  name: material
  font: false
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - coming-from.md
  - Topics:
      - transforms.md
      - writes-and-views.md
      - numpy-coverage.md
      - linear-algebra.md
      - special-functions.md
      - control-flow.md
      - custom-rules.md
      - random.md
      - neural-networks.md
      - optimisers.md
      - graphs.md
      - runtime.md
      - scaling-out.md
  - sharp-edges.md
  - performance.md
  - testing.md
  - reference.md
  - Internals:
      - architecture.md
      - rewrites.md
      - compiler.md
      - products.md
