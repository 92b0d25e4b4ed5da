# Perplexity's search and chat API
# Source: src/perplexity/_client.py in perplexityai/perplexity-py
allow:
  - host: "api.perplexity.ai"
    ports: [443]
    comment: "Perplexity API"
