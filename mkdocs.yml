site_name: bregcore
site_description: Exact, fast geometry for probability vectors, counts and spectra
theme: readthedocs
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
nav:
  - index.md
  - divergences.md
  - Tasks:
      - distances.md
      - balls.md
      - neighbors.md
      - kmeans.md
      - transitive.md
      - interpolation.md
      - learning.md
      - scale.md
  - Interfaces:
      - scikit-learn.md
      - plots.md
      - command-line.md
      - migrating.md
  - Reference:
      - api.md
      - limits.md
      - benchmarks.md
      - file-format.md
      - architecture.md
