# Telegram bots
# Source: README.md in tdlib/telegram-bot-api
allow:
  - host: "api.telegram.org"
    ports: [443]
    comment: "Telegram Bot API"
