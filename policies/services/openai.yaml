# OpenAI's API
allow:
  - host: "api.openai.com"
    ports: [443]
    comment: "OpenAI API"
