# Anthropic's Claude API
allow:
  - host: "api.anthropic.com"
    ports: [443]
    comment: "Claude API"
