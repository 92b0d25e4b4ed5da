# Slack: the Web API, Socket Mode, files and webhooks
# Source: docs.slack.dev/reference/methods/apps.connections.open
allow:
  - host: "slack.com"
    ports: [443]
    comment: "Slack API"
  - host: "*.slack.com"
    ports: [443]
    comment: "Slack sockets, files and webhooks"
