# xAI's Grok API
allow:
  - host: "api.x.ai"
    ports: [443]
    comment: "xAI API"
