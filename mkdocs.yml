site_name: xjax
strict: true
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
nav:
  - Getting started: index.md
  - How it works: how-it-works.md
  - Operations: operations.md
  - Differences and refusals: differences.md
  - Transforms: transforms.md
  - Derivatives, noise and raw functions: by-name.md
  - Other libraries: libraries.md
  - Training a forecast model: training.md
  - Checkpoints: checkpoints.md
  - Data larger than memory: large-data.md
  - Many devices and processes: devices.md
  - Debugging: debugging.md
  - Losses: losses.md
  - Validation: validation.md
  - Formats: formats.md
  - Recipes: recipes.md
  - Migration: migration.md
  - Supported versions: versions.md
  - Performance: performance.md
  - API reference: api.md
