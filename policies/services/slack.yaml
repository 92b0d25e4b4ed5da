# Slack: the Web API, Socket Mode, files and webhooks
allow:
  - host: "slack.com"
    ports: [443]
    comment: "Slack API"
  - host: "*.slack.com"
    ports: [443]
    comment: "Slack sockets, files and webhooks"
