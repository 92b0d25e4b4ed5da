# DeepSeek's API
# Source: api-docs.deepseek.com
allow:
  - host: "api.deepseek.com"
    ports: [443]
    comment: "DeepSeek API"
