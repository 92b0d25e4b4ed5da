# DeepSeek's API
allow:
  - host: "api.deepseek.com"
    ports: [443]
    comment: "DeepSeek API"
