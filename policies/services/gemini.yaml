# Google's Gemini API
allow:
  - host: "generativelanguage.googleapis.com"
    ports: [443]
    comment: "Gemini API"
