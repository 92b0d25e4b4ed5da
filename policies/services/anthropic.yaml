# Anthropic's Claude API
# Source: option/requestoption.go in anthropics/anthropic-sdk-go
allow:
  - host: "api.anthropic.com"
    ports: [443]
    comment: "Claude API"
