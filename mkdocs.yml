# `make docs` builds the site into site/. It needs no network, to build or to read.
site_name: ncjax
site_description: Negative Correlation learning and ensemble error decompositions in JAX
strict: true
use_directory_urls: false  # so that the pages also open straight from the folder
hooks: [docs/site/pages.py, docs/site/reference.py, docs/site/equations.py]
exclude_docs: |
  site/*.py
  site/__pycache__/
extra_css: [site/style.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:  # the hooks add the notebooks and the API reference
  - Home: README.md
  - Start:
      - installing.md
      - tour.md
      - research.md
      - tables.md
  - Ensembles:
      - training.md
      - extending.md
      - studies.md
      - maths.md
      - engines.md
  - Tables:
      - estimators.md
      - shipping.md
      - commands.md
      - files.md
  - Results:
      - papers.md
      - findings.md
      - performance.md
  - developing.md
  - Changelog: CHANGELOG.md

theme:
  name: material
  font: false
  icon: {logo: material/vector-combine}
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight, toc.follow]
  palette: {primary: blue grey, accent: deep orange}

markdown_extensions:
  - tables
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # GitHub's anchors
  - pymdownx.highlight
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.superfences:
      custom_fences:
        - name: math
          class: arithmatex
          format: !!python/object/apply:pymdownx.arithmatex.arithmatex_fenced_format {kwds: {mode: generic}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false, warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
