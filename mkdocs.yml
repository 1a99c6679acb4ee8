site_name: xjax
strict: true
theme:
  name: material
  # The system's fonts, so that a page loads nothing from elsewhere.
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
extra_css: [manual.css]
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
  - Home: index.md
  - Learn:
      - Tutorial: tutorial.md
      - Why xjax: why.md
  - Do:
      - Train and checkpoint: training.md
      - Gradients through gaps: gradients.md
      - Calibrate a physical model: calibrate.md
      - Weight and score: losses.md
      - Score a large store: large-data.md
      - Use many devices: devices.md
      - Fine-tune and serve a model: serving.md
      - Recipes for weather data: weather.md
      - Use a NumPy library as a loss: libraries.md
      - Work with Optax, Flax and others: recipes.md
      - Move from xarray_jax: migration.md
      - Questions, by symptom: questions.md
  - Look up:
      - Operations: operations.md
      - Differences and refusals: differences.md
      - Transforms: transforms.md
      - Trees, derivatives and noise: by-name.md
      - Scores and weights: scores.md
      - Checkpoints: checkpoints.md
      - Sharding: sharding.md
      - Validation: validation.md
      - Formats: formats.md
      - Versions: versions.md
      - Performance: performance.md
      - API: api.md
  - Understand:
      - How it works: how-it-works.md
