# Brave's search API
# Source: src/BraveAPI/index.ts in brave/brave-search-mcp-server
allow:
  - host: "api.search.brave.com"
    ports: [443]
    comment: "Brave Search API"
