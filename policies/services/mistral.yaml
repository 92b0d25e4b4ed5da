# Mistral's API
allow:
  - host: "api.mistral.ai"
    ports: [443]
    comment: "Mistral API"
