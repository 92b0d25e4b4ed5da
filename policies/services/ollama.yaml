# Ollama on this machine
allow:
  - host: "localhost"
    ports: [11434]
    comment: "Ollama API"
