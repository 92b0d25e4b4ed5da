# Perplexity's search and chat API
allow:
  - host: "api.perplexity.ai"
    ports: [443]
    comment: "Perplexity API"
