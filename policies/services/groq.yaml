# Groq's API
# Source: src/groq/_client.py in groq/groq-python
allow:
  - host: "api.groq.com"
    ports: [443]
    comment: "Groq API"
