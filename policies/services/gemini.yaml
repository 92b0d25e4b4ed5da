# Google's Gemini API
# Source: src/requests/request.ts in google-gemini/generative-ai-js
allow:
  - host: "generativelanguage.googleapis.com"
    ports: [443]
    comment: "Gemini API"
  - host: "cloudcode-pa.googleapis.com"
    ports: [443]
    comment: "Gemini CLI, signed in with a Google account"
  - host: "oauth2.googleapis.com"
    ports: [443]
    comment: "Its OAuth tokens"
