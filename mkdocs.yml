site_name: manymaps
strict: true
use_directory_urls: false  # so that the site opens from a disk
exclude_docs: |
  tools/*
  !tools/site.css
hooks: [docs/tools/hooks.py]
extra_css: [tools/site.css]

theme:
  name: material
  font: false  # or the pages would load fonts from outside
  features: [navigation.sections, navigation.footer, content.code.copy]
extra:
  generator: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # As GitHub makes them, so that one link serves the site and the repository.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - tutorial.md
  - glossary.md
  - Drawing plans:
      - inputs.md
      - studies.md
      - expressions.md
      - recipes.md
      - chains.md
      - targets.md
  - Reading results:
      - scores.md
      - length.md
      - convergence.md
      - exhibits.md
      - p-values.md
      - python.md
  - Large runs:
      - cluster.md
      - sizing.md
      - tracking.md
      - store.md
  - Evidence:
      - compactness.md
      - nesting-paper.md
      - speed.md
  - Reference:
      - reference/keys.md
      - reference/commands.md
      - reference/api.md
  - Development:
      - architecture.md
      - changelog.md
