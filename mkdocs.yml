site_name: compute-hal
site_description: Write a kernel or load an ONNX model once, and run it on the CPU, OpenCL or CUDA.
site_dir: build/site

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

# This adds index.md, changelog.md, api/ and repository/ to the pages in docs/.
hooks: [scripts/build_manual.py]
watch: [README.md, CHANGELOG.md]

nav:
  - Home: index.md
  - tutorial.md
  - Devices and tensors: [devices.md, tensors.md, arithmetic.md, jit.md, workers.md]
  - Kernels: [writing-kernels.md, kernel-language.md, kernels.md, extensions.md]
  - Models:
      - getting-models.md
      - models.md
      - generating.md
      - onnx-runtime.md
      - running.md
      - commands.md
      - precision.md
      - deploying.md
  - Checking: [validation.md, tolerances.md, simulated-card.md]
  - Extending hal: [plugins.md, backends.md, architecture.md, contributing.md]
  - Reference:
      - API:
          - Overview: api.md
          - api/hal.md
          - api/hal.array.md
          - api/hal.array.linalg.md
          - api/hal.ops.md
          - api/hal.ort.md
          - api/hal.onnx_backend.md
          - api/hal.backend.md
      - settings.md
      - errors.md
      - operators.md
      - performance.md
      - limits.md
      - coming-from.md
      - changelog.md

not_in_nav: /repository/

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts/build_manual.py:AsListed]
            show_root_heading: true
            show_if_no_docstring: true
            inherited_members: true
            show_labels: false
            # These would show internal names.
            show_bases: false
            show_source: false
            show_attribute_values: false
