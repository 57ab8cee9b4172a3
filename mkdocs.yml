site_name: mgbcore
site_description: NumPy code at the speed of memory, in one planned arena
site_dir: build/site
use_directory_urls: false # so that the site can be read from the disk

theme:
  name: material
  font: false # web fonts would be fetched
  features: [content.code.copy, navigation.footer, navigation.sections]

hooks: [docs/write_reference.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

nav:
  - Getting started: index.md
  - Guide:
      - Tensors: tensors.md
      - Compiling: compiling.md
      - Indexing: indexing.md
      - NumPy code: numpy.md
      - The Array API: array_api.md
      - Memory: memory.md
      - Plans: plans.md
      - Gradients: gradients.md
      - Formats: formats.md
  - Operator modules:
      - Neural networks: nn.md
      - Images: vision.md
      - Quantisation: quant.md
      - Fourier transforms: fft.md
      - Linear algebra: linalg.md
  - Running it:
      - Pipelines: pipelines.md
      - Saving: saving.md
      - Threads and the pool: process.md
      - Several processes: distributed.md
      - CUDA: cuda.md
      - Performance: performance.md
      - Limits: limits.md
  - Working on it:
      - Architecture: architecture.md
      - Adding an operator: operators.md
      - Releasing: releasing.md
  - Look-up:
      - Coming from MegEngine: megengine.md
      - API reference: reference.md
