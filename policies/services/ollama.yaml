# Ollama on this machine
# Source: envconfig/config.go in ollama/ollama
allow:
  - host: "localhost"
    ports: [11434]
    comment: "Ollama API"
