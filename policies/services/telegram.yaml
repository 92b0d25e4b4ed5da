# Telegram bots
allow:
  - host: "api.telegram.org"
    ports: [443]
    comment: "Telegram Bot API"
