# OpenRouter's model API
allow:
  - host: "openrouter.ai"
    ports: [443]
    comment: "OpenRouter API"
