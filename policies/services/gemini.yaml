# Google's Gemini API
# Source: src/requests/request.ts in google-gemini/generative-ai-js
allow:
  - host: "generativelanguage.googleapis.com"
    ports: [443]
    comment: "Gemini API"
