# OpenRouter's model API
# Source: src/lib/config.ts in OpenRouterTeam/typescript-sdk
allow:
  - host: "openrouter.ai"
    ports: [443]
    comment: "OpenRouter API"
