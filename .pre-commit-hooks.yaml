- id: letgo-lint
  name: letgo lint
  description: Finds patterns that keep tensor memory alive
  entry: letgo lint
  language: python
  types_or: [python, jupyter]
  minimum_pre_commit_version: "2.9.2"
