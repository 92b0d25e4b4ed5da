# Brave's search API
allow:
  - host: "api.search.brave.com"
    ports: [443]
    comment: "Brave Search API"
