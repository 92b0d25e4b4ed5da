# Mistral's API
# Source: src/lib/config.ts in mistralai/client-ts
allow:
  - host: "api.mistral.ai"
    ports: [443]
    comment: "Mistral API"
