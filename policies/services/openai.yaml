# OpenAI's API
# Source: src/openai/_client.py in openai/openai-python
allow:
  - host: "api.openai.com"
    ports: [443]
    comment: "OpenAI API"
