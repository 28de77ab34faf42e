- id: manywheel-workflows
  name: manywheel workflows are current
  description: Fails if .github/ differs from what the config and the templates give
  entry: manywheel workflows --check
  language: python
  pass_filenames: false
  always_run: true # a deleted file is drift too, and pre-commit passes none of those
