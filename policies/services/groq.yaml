# Groq's API
allow:
  - host: "api.groq.com"
    ports: [443]
    comment: "Groq API"
